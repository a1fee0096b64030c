#pragma once

#include <string>
#include <vector>

#include <set>

#include "codegen/expressions.h"

namespace tilestitch::codegen::cuda {

constexpr int kWarp = 32;
/// On one multiprocessor.
constexpr int kThreadsAtOnce = 2048;

/// The widest vector, of at most `wanted` elements, that always divides `extent`.
int fitting_vector(const Sym& extent, int wanted);
/// The same for each of the `wanted`, and all of the extents.
std::set<int> fitting_vectors(const Shape& extents, std::initializer_list<int> wanted);
/// By instruction: whether it is a load or a store that moves `vector` steps of `loop` at once.
std::vector<bool> find_packed(const Kernel& kernel, const Sym& loop, int vector);

/// Where a row's local buffer lies.
enum class MemorySpace : std::uint8_t { registers, shared, scratch };

/// One thread's turn at a stage: `vector` neighbouring steps of `loop`.
struct Point {
  /// What a store does, where points may collide. For the last one to win, the points clear their
  /// places in `winners`, then bid their `position` there, and then store if they have won.
  enum class StoreMode : std::uint8_t { plain, atomic, clear, bid, if_won };

  Sym loop{};
  int vector = 1;
  /// Whether idle threads take part too. Then the bool `is_active` tells them apart.
  bool is_predicated = false;
  std::vector<MemorySpace> spaces{};
  StoreMode storing = StoreMode::plain;
  Sym position{};
};

/// The loops' variables are defined, and are at the first step. So are `result`, the anchor's
/// pack; `step`, which counts this thread's turns; and `sum<N>` for each total and running total.
void write_point(Writer& out, const Kernel& kernel, const fusion::Stage& stage, const Point& point);

}  // namespace tilestitch::codegen::cuda
