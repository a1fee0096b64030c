#include "compiler/spmd/local_moves.h"

#include <algorithm>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::sharding {
namespace {

using ir::Op;
using ir::Value;

/// A move, on a tensor that has an axis for each factor.
struct Unfolded {
  Shape before;
  Shape after;
  std::optional<std::int64_t> joined;  ///< The axis that the mesh axis no longer splits.
  std::optional<std::int64_t> cut;     ///< The axis that it splits now.
  Sym start;                           ///< Of this rank's part of that.
  std::int64_t ranks = 1;
};

Unfolded unfold(const Move& move, const Rank& rank) {
  Unfolded it;
  it.ranks = rank.mesh[move.mesh_axis];
  for (std::size_t dim = 0; dim < move.before.dims.size(); ++dim) {
    for (std::size_t i = 0; i < move.before.dims[dim].size(); ++i) {
      const Factor& old = move.before.dims[dim][i];
      const Factor& now = move.after.dims[dim][i];
      if (now.axes.size() < old.axes.size()) it.joined = std::ssize(it.before);
      if (now.axes.size() > old.axes.size()) {
        it.cut = std::ssize(it.before);
        it.start = rank.chunk_of(now).start - rank.chunk_of(old).start;
      }
      it.before.push_back(rank.chunk_of(old).length);
      it.after.push_back(rank.chunk_of(now).length);
    }
  }
  return it;
}

Value moved_axis(Value x, std::int64_t from, std::int64_t to) {
  Axes order = all_axes(x.rank(), {from});
  order.insert(order.begin() + to, from);
  return ops::permute(x, order);
}

}  // namespace

Value move_locally(Value x, const Move& move, const Rank& rank) {
  const Unfolded it = unfold(move, rank);
  if (it.ranks == 1) return x;
  if (it.cut) {
    return ops::reshape(
        ops::slice(ops::reshape(x, it.before), *it.cut, it.start, it.after[*it.cut]),
        rank.shape_of(move.after));
  }
  // A maximum of equal values is that value, but a sum must count it once.
  const Op combiner = move.after.combiner;
  if ((combiner != Op::add && combiner != Op::mul) || rank.coordinate[move.mesh_axis] == 0)
    return x;
  return ops::expand(ops::like(x, neutral(combiner, x.dtype())), x.shape());
}

Value to_blocks(Value x, const Move& move, const Rank& rank) {
  const Unfolded it = unfold(move, rank);
  x = ops::reshape(reduces(*move.collective) ? ops::widen(x) : x, it.before);
  if (it.joined) x = padded_to(x, *it.joined, ceil_div(it.after[*it.joined], it.ranks));
  if (!it.cut) return x;
  Shape shape = x.shape();
  shape[*it.cut] = ceil_div(shape[*it.cut], it.ranks);
  x = padded_to(x, *it.cut, shape[*it.cut] * it.ranks);
  shape.insert(shape.begin() + *it.cut, it.ranks);
  return moved_axis(ops::reshape(x, shape), *it.cut, 0);
}

Value from_blocks(Value blocks, DType dtype, const Move& move, const Rank& rank) {
  const Unfolded it = unfold(move, rank);
  Value x = blocks;
  if (it.joined) {
    Shape shape(x.shape().begin() + 1, x.shape().end());
    shape[*it.joined] *= it.ranks;
    x = ops::slice(ops::reshape(moved_axis(x, 0, *it.joined), shape), *it.joined, 0,
                   it.after[*it.joined]);
  }
  if (it.cut) x = ops::slice(x, *it.cut, 0, it.after[*it.cut]);
  return ops::cast(ops::reshape(x, rank.shape_of(move.after)), dtype);
}

}  // namespace tilestitch::sharding
