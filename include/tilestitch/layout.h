#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "tilestitch/sizes.h"

// How a tensor lies on a mesh of ranks. All of it is arithmetic: nothing here communicates.
namespace tilestitch {

/// Each rank along the mesh axis has the whole.
struct Replicate {
  bool operator==(const Replicate&) const = default;
};

/// Each has a chunk of the dim: n / ranks, rounded up, so that the last ones may be short or empty.
struct Shard {
  std::int64_t dim = 0;  ///< A negative one counts from the end.
  bool operator==(const Shard&) const = default;
};

/// Later mesh axes have already cut the dim into `split_factor` pieces, and this one splits each.
struct StridedShard {
  std::int64_t dim = 0;
  std::int64_t split_factor = 1;
  bool operator==(const StridedShard&) const = default;
};

enum class Reduction : std::uint8_t { sum, max, min };

/// Each has a tensor of the whole shape, and the value is what reducing them gives.
struct Partial {
  Reduction reduction = Reduction::sum;
  bool operator==(const Partial&) const = default;
};

using Placement = std::variant<Replicate, Shard, StridedShard, Partial>;
/// One for each mesh axis.
using Placements = std::vector<Placement>;

/// "[S(0), R, P(sum), SS(1,2)]"
std::string to_string(const Placements& placements);
/// The brackets are optional, and "P" is a sum.
Placements parse_placements(const std::string& text);

/// For each dim of a tensor, the mesh axes that split it, in the order in which they do.
using PartitionSpec = std::vector<Sizes>;

/// One rank's part of a tensor. Along a dim where it is empty, its offset is the global size.
struct Block {
  Sizes shape;
  Sizes offset;
  bool operator==(const Block&) const = default;
};

struct StridedShape {
  Sizes shape;
  Sizes strides;
  bool operator==(const StridedShape&) const = default;
};

// Each of these throws UserError if the placements do not fit the mesh's shape or the tensor.

/// An empty coordinate is that of a rank outside the mesh, which gets the shape [0] and no offset.
Block local_block(const Sizes& shape, const Sizes& mesh, const Placements& placements,
                  const Sizes& coordinate);
/// These two are for even shards, and keep the order of the dims in memory.
StridedShape global_from_local(const StridedShape& local, const Sizes& mesh,
                               const Placements& placements);
StridedShape local_from_global(const StridedShape& global, const Sizes& mesh,
                               const Placements& placements);

/// It refuses Partial, which a partition spec cannot say.
PartitionSpec to_partition_spec(const Placements& placements, std::int64_t dims, const Sizes& mesh);
Placements to_placements(const PartitionSpec& spec, const Sizes& mesh);
/// "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}". `ranks` has the mesh's, in row-major order.
std::string xla_sharding(const PartitionSpec& spec, const Sizes& mesh, const Sizes& ranks);

}  // namespace tilestitch
