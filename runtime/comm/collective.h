#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilestitch/tensor.h"

namespace tilestitch {

/// Every rank of a group gives and gets blocks of one size, so shards are padded first.
enum class Collective : std::uint8_t {
  all_reduce,      ///< [...] to [...]
  all_gather,      ///< [...] to [ranks, ...]
  reduce_scatter,  ///< [ranks, ...] to [...]
  all_to_all,      ///< [ranks, ...] to [ranks, ...]
};

/// Each is named as the primitive that does the same.
enum class Combiner : std::uint8_t { add, mul, max, min, bit_and, bit_or };

std::string to_string(Collective kind);
std::string to_string(Combiner combiner);
std::optional<Collective> find_collective(std::string_view name);
std::optional<Combiner> find_combiner(std::string_view name);

inline bool reduces(Collective kind) {
  return kind == Collective::all_reduce || kind == Collective::reduce_scatter;
}
/// Whether the operand has a block for each rank, and whether the result has one from each.
inline bool scatters(Collective kind) {
  return kind == Collective::reduce_scatter || kind == Collective::all_to_all;
}
inline bool gathers(Collective kind) { return !reduces(kind); }

/// One collective in a plan.
struct Exchange {
  Collective kind = Collective::all_reduce;
  Combiner combiner = Combiner::add;
  std::int64_t mesh_axis = 0;
};

/// Combines row-major blocks, each as large as `result`, in order. NaN wins a maximum or a minimum.
void fold(Combiner combiner, const std::vector<const void*>& blocks, const Tensor& result);

/// Computes one member's result, for engines that can read the operand of every member.
void deliver(const Exchange& exchange, std::vector<const void*> operands, std::int64_t member,
             const Tensor& result);

inline std::int64_t bytes_in(const Tensor& tensor) {
  return tensor.numel() * static_cast<std::int64_t>(size_of(tensor.dtype()));
}

}  // namespace tilestitch
