#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>
#include "base/settings.h"
#include "runtime/backend_id.h"
#include "tilestitch/device.h"

namespace tilestitch {

/// It marks a feature whose engine is chosen, but compiled without its instructions. So any CPU can
/// test that engine, with a target such as "host~amx-bf16".
constexpr char kModelled = '~';

/// A CPU or a GPU to generate code for. Tile sizes follow from these facts alone.
struct Target {
  std::string triple;
  std::string cpu;                    ///< For a GPU its architecture, such as "sm_90".
  std::vector<std::string> features;  ///< As LLVM spells them: "+avx2", "-amx-tile".
  BackendId backend = BackendId::kCpu;
  bool runs_here = false;

  int vector_bytes = 16;
  int vector_registers = 16;
  std::int64_t l1_bytes = 0;  ///< Of one core, for data.
  std::int64_t l2_bytes = 0;
  std::int64_t l3_bytes = 0;  ///< The last cache, which a GPU calls its L2.

  Device device{};                ///< The GPU that runs it here.
  int multiprocessors = 0;        ///< A CPU has none.
  std::int64_t shared_bytes = 0;  ///< The most for one block.

  bool has(std::string_view feature) const;

  /// The elements in a vector of a kernel whose widest floats have this size.
  int lanes(std::int64_t element_bytes) const {
    return vector_bytes / static_cast<int>(element_bytes);
  }
  /// The width, in vectors, of the panels that a matrix product's right operand is packed into.
  int panel_vectors() const { return vector_registers / 8; }
};

/// "host", "cuda", "cuda:1", or one of target_names().
Target find_target(std::string_view name);
/// With the features that the settings add.
Target target_for(const Settings& settings);
/// Tensors on a GPU decide the target.
Settings for_device(Settings settings, Device device);
/// A target that another machine has described, with this one's caches. It has no GPU.
Target adopt_target(const Target& theirs);
/// Like find_target(), but it throws UserError if this machine cannot run it.
Target runnable_target(std::string_view name);

/// Everything about the target that changes generated machine code.
std::string to_string(const Target& target);

/// "x86-64-v3", or for a host its CPU's model.
std::string name_of(const Target& target);

/// The instruction sets.
std::vector<std::string> target_names();

/// The model of the CPU that this process runs on.
std::string host_cpu_name();
/// The threads that its kernels run on, if a call asks for that many.
int threads_on(const Target& target, int wanted);

}  // namespace tilestitch
