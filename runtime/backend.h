#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/number.h"
#include "runtime/launch.h"
#include "runtime/target.h"
#include "tilestitch/tensor.h"

namespace tilestitch {

struct Sequence;

/// What the passes should do for a kind of device.
struct PassPolicy {
  /// Whether frozen floats go into the panels that the engines read. Quantised weights always do.
  bool packs_floats = false;
  bool uses_winograd = false;
  /// Whether a product of f32 or f64 reads windows fast beside filters that have their channels
  /// first, on its left or on its right.
  bool gathers_operands = false;
  /// Whether padding costs no copy: a stencil pads its image by itself, and any other image is
  /// computed straight into its padded place.
  bool pads_in_place = false;
  /// Whether attention can read 16-bit floats at any sizes, and in its mask too.
  bool narrows_any_attention = false;
  /// Whether attention with few queries reads 16-bit keys and values beside f32 queries, and skips
  /// masked keys. It leaves the sharing of keys among threads to a pass.
  bool has_kernel_for_few_queries = false;
  /// Whether there are kernels for `flex_attention` and `attention_backward`.
  bool has_ruled_attention = false;
  /// If attention runs on tensor cores, the bytes of the widest head that they take. Ruled
  /// attention then has no other kernels. These read 16-bit floats, apply gains, and need no parts.
  std::int64_t tensor_core_head_bytes = 0;
  /// Whether a pass should cut a deep product, or a long sort, because the kernels do not.
  bool splits_products = false;
  bool splits_sorts = false;
  /// How many parts a reduction needs to keep the device busy. Results that lie side by side share
  /// vectors or warps, and so make fewer tasks.
  std::int64_t (*reduction_parts)(std::int64_t results, std::int64_t terms, bool side_by_side);
  /// The length of a contiguous part is a multiple of this.
  std::int64_t part_multiple = 1;

  bool takes_on_tensor_cores(const Sym& head_width, DType dtype) const {
    return dtype != DType::f64 && head_width.is_constant() && head_width != 0 &&
           head_width.constant() * bytes_of(dtype) <= tensor_core_head_bytes;
  }
};

/// All that the rest of the runtime, and the passes, know of a kind of device.
struct Backend {
  /// As a target, it means this machine's own device.
  std::string_view name;
  PassPolicy passes;

  /// These two give nothing for another back end's target.
  std::optional<Target> (*find_target)(std::string_view name);
  std::optional<Target> (*adopt_target)(const Target& theirs);
  std::vector<std::string> (*target_names)();
  /// The features that options turn on.
  std::vector<std::string> (*features_for)(const Settings& settings);
  /// The model that runs the target here, as one word. Timings hold for it alone.
  std::string (*model_of)(const Target& target);
  std::string (*why_not_runnable)(std::string_view target_name);
  /// The target's name when tensors lie on that device. The host, which leaves it alone, has none.
  std::string (*target_on)(Device device, std::string_view wanted) = nullptr;

  bool (*owns)(Device device);
  /// What kernels may assume of every buffer's address.
  std::int64_t alignment;
  std::shared_ptr<void> (*allocate)(Device device, std::int64_t bytes);
  void (*fill)(const Tensor& dense, std::int64_t bytes, unsigned char byte);
  /// One side may be on the host.
  void (*copy)(const Tensor& from, const Tensor& to);
  /// Lets others have what was kept for reuse.
  void (*release_idle_memory)(Device device);
  /// Runs `make` so that any caller may use its results at any time, on any stream.
  std::vector<Tensor> (*for_any_caller)(Device device,
                                        const std::function<std::vector<Tensor>()>& make);

  LoadedKernel (*load)(Device device, const std::string& object, const Division<Sym>& division);
  void (*run)(const Sequence& sequence);
  /// Whether kernels run on the host's threads, so that their number matters.
  bool uses_threads;
  /// Whether the vendor's library of matrix products is installed.
  bool (*has_library)();
  /// How many collectives the host may run ahead of, because the device waits for them by itself.
  std::size_t collectives_ahead;
};

extern const Backend TILESTITCH_BACKENDS;

std::span<const std::reference_wrapper<const Backend>> backends();
const Backend& backend_of(const Target& target);
const Backend& backend_of(Device device);

/// Tensor::to(), for any caller.
Tensor kept_on(Device device, const Tensor& tensor);

inline bool is_host(Device device) { return device == Device(); }

}  // namespace tilestitch
