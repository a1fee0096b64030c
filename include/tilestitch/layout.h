#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "tilestitch/sizes.h"

// How a tensor lies on a mesh of ranks. All of it is arithmetic: nothing here communicates.
namespace tilestitch {
/// @addtogroup placements
/// @{

/// Each rank along the mesh axis has the whole tensor.
struct Replicate {
  /// Always true.
  bool operator==(const Replicate&) const = default;
};

/// Each rank has a chunk of one dim. A chunk has n / ranks elements, rounded up, so the last ones
/// may be short or empty.
struct Shard {
  std::int64_t dim = 0;  ///< The dim to split. A negative one counts from the end.
  /// Compares all fields.
  bool operator==(const Shard&) const = default;
};

/// Like Shard, for a dim that later mesh axes have already cut. This axis splits each piece.
struct StridedShard {
  /// The dim to split.
  std::int64_t dim = 0;
  /// The number of pieces that later mesh axes have cut the dim into.
  std::int64_t split_factor = 1;
  /// Compares all fields.
  bool operator==(const StridedShard&) const = default;
};

/// How the ranks' tensors of a Partial are combined.
enum class Reduction : std::uint8_t { sum, max, min };

/// Each rank has a tensor of the whole shape, and the value is what reducing them gives.
struct Partial {
  /// How to combine them.
  Reduction reduction = Reduction::sum;
  /// Compares all fields.
  bool operator==(const Partial&) const = default;
};

/// How a tensor is distributed along one mesh axis.
using Placement = std::variant<Replicate, Shard, StridedShard, Partial>;
/// A placement for each mesh axis.
using Placements = std::vector<Placement>;

/// The placements as text, such as "[S(0), R, P(sum), SS(1,2)]".
std::string to_string(const Placements& placements);
/// Reads what to_string() writes. The brackets are optional, and "P" is a sum.
Placements parse_placements(const std::string& text);

/// For each dim of a tensor, the mesh axes that split it, in the order in which they do.
using PartitionSpec = std::vector<Sizes>;

/// One rank's part of a tensor. Along a dim where it is empty, its offset is the global size.
struct Block {
  /// The shape of the part.
  Sizes shape;
  /// The index of its first element in the whole tensor.
  Sizes offset;
  /// Compares all fields.
  bool operator==(const Block&) const = default;
};

/// A tensor's memory layout.
struct StridedShape {
  /// The size of each dim.
  Sizes shape;
  /// The stride of each dim, in elements.
  Sizes strides;
  /// Compares all fields.
  bool operator==(const StridedShape&) const = default;
};

// Each of these throws UserError if the placements do not fit the mesh's shape or the tensor.

/// The part of a tensor that the rank at `coordinate` has. An empty coordinate is that of a rank
/// outside the mesh, which gets the shape [0] and no offset.
Block local_block(const Sizes& shape, const Sizes& mesh, const Placements& placements,
                  const Sizes& coordinate);
/// The whole tensor's layout, from that of an even shard. The dims keep their order in memory.
StridedShape global_from_local(const StridedShape& local, const Sizes& mesh,
                               const Placements& placements);
/// An even shard's layout, from that of the whole tensor. The dims keep their order in memory.
StridedShape local_from_global(const StridedShape& global, const Sizes& mesh,
                               const Placements& placements);

/// Converts the placements of a tensor of `dims` dims. It refuses Partial, which a partition spec
/// cannot express.
PartitionSpec to_partition_spec(const Placements& placements, std::int64_t dims, const Sizes& mesh);
/// The inverse of to_partition_spec().
Placements to_placements(const PartitionSpec& spec, const Sizes& mesh);
/// The sharding in XLA's notation, such as "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}".
/// `ranks` has the mesh's ranks, in row-major order.
std::string xla_sharding(const PartitionSpec& spec, const Sizes& mesh, const Sizes& ranks);

/// @}
}  // namespace tilestitch
