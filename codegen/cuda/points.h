#pragma once

#include <string>
#include <vector>

#include "codegen/cuda/choices.h"

namespace tilestitch::codegen {

/// One thread's turn at a stage: `vector` neighbouring steps of `loop`.
struct Point {
  /// What a store does, where points may collide. For the last one to win, the points clear their
  /// places in `winners`, then bid their `position` there, and then store if they have won.
  enum class Storing : std::uint8_t { plain, atomic, clear, bid, if_won };

  Sym loop{};
  int vector = 1;
  /// Whether idle threads take part too. Then the bool `is_active` tells them apart.
  bool is_predicated = false;
  std::vector<Residence> residences{};
  Storing storing = Storing::plain;
  Sym position{};
};

/// The loops' variables are defined, and are at the first step. So are `result`, the anchor's
/// pack; `step`, which counts this thread's turns; and `sum<N>` for each total and running total.
void write_point(Writer& out, const Kernel& kernel, const fusion::Stage& stage, const Point& point);

}  // namespace tilestitch::codegen
