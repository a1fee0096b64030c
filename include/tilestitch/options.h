#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tilestitch/log.h"

namespace tilestitch {
/// @addtogroup options
/// @{

/// How much time to spend on measuring kernel configurations.
enum class Tune : std::uint8_t {
  off,    ///< Take the cost model's choice.
  quick,  ///< Measure a few candidates of the costliest kernels.
  full,   ///< Search until it stops paying.
};

/// The level's name: "off", "quick" or "full".
std::string to_string(Tune level);

/// The precisions of matrix products, from the highest to the lowest.
enum class Precision : std::uint8_t {
  full,  ///< That of the program's own dtypes.
  high,  ///< The operands of f32 products keep about 16 bits.
  bf16,  ///< They are rounded to bfloat16.
  int8,  ///< Weights and the activations that they multiply are rounded to 8-bit integers.
  int4,  ///< Likewise, with 4 bits for each weight.
};

/// The precision's name: "full", "high", "bf16", "int8" or "int4".
std::string to_string(Precision precision);

/// Whether something is allowed, or throws an error.
enum class Policy : std::uint8_t { allow, error };

/// How to compile and run. An empty field takes the environment variable `TILESTITCH_<NAME>`, or
/// else the default that is named here.
struct Options {
  /// How hard to look for fast tile configurations. Default: quick.
  std::optional<Tune> tune{};
  /// Fold and pack the weights once, instead of reading them at every call. Default: false.
  std::optional<bool> freeze{};
  /// Whether the host may run operators that Tilestitch cannot lower. Default: allow.
  std::optional<Policy> fallback{};
  /// Whether a kernel that is missing from the cache may be compiled. Default: allow.
  std::optional<Policy> compile{};
  /// The fewest operators that a subgraph must have to be compiled. Default: 1.
  std::optional<int> min_ops{};
  /// The CPU or GPU to generate code for, unless tensors are on a GPU. Default: "host".
  std::optional<std::string> target{};
  /// Whether a GPU may round the operands of f32 products to TF32. Default: false.
  std::optional<bool> tf32{};
  /// Whether launches that repeat are replayed as CUDA graphs. Default: false.
  std::optional<bool> cuda_graphs{};
  /// The most threads that one call uses. Default: 0, for as many as the process may use.
  std::optional<int> threads{};
  /// The most kernels that are compiled at once. Default: 0, for as many as `threads`.
  std::optional<int> jobs{};
  /// The most seconds that a rank waits for the others in a collective. Default: 300.
  std::optional<int> timeout{};
  /// Where compiled kernels and tuning records are kept. Default: under XDG_CACHE_HOME.
  std::optional<std::string> cache_dir{};
  /// The most MiB that the cache may take, or 0 for no limit. Default: 1024.
  std::optional<int> cache_size{};
  /// Folders or bundles, parted by colons, that are read when the cache lacks an entry.
  std::optional<std::string> cache_layers{};
  /// A folder that receives each stage's IR, the generated source and the time per pass.
  std::optional<std::string> dump{};
  /// A folder that receives the graphs and sizes that are met, for `tilestitch warm`.
  std::optional<std::string> record{};
  /// Gets this program's messages, in place of the process's sink. It has no variable.
  LogSink log{};
  /// The least precision that products and convolutions may compute in. int8 and int4 turn `freeze`
  /// on. Default: full.
  std::optional<Precision> precision{};
  /// Whether positions that an attention mask hides from every query are left out. The results
  /// there are then zero. Default: false.
  std::optional<bool> skip_padding{};
  /// Whether results repeat bit for bit: a GPU adds no floats atomically, and the default of `tune`
  /// is off. Default: false.
  std::optional<bool> deterministic{};
};

/// @}
}  // namespace tilestitch
