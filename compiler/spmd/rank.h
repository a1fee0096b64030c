#pragma once

#include "compiler/spmd/sharding.h"

namespace tilestitch::sharding {

/// The rank that a graph is being written for.
struct Rank {
  Sizes mesh;
  Sizes coordinate;

  Shape shape_of(const Sharding& sharding) const { return local_shape(sharding, mesh, coordinate); }
  Chunk chunk_of(const Factor& factor) const {
    return tilestitch::chunk_of(factor.size, factor.axes, mesh, coordinate);
  }
};

/// x, with `fill` after it along an axis, up to `length`.
ir::Value padded_to(ir::Value x, std::int64_t axis, const Sym& length, Number fill = 0.0);

/// What leaves every other number as it is, even the sign of a zero.
Number neutral(ir::Op combiner, DType dtype);

}  // namespace tilestitch::sharding
