#include "compiler/ops/selection.h"

#include "compiler/ops/counted_loop.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

Value flattened(Value x) { return reshape(x, {element_count(x.shape())}); }

/// For each flag, how many before it are true. Those that are false get `otherwise`.
Value ranks_among(Value flags, const Sym& otherwise) {
  const Value ranks = with_number(Op::sub, scan(Op::add, flags, 0), std::int64_t{1});
  return where(flags, ranks, size_value(flags.graph(), otherwise));
}

}  // namespace

Value sort_order(Value x, std::int64_t axis, bool descending, const Sym& count) {
  axis = checked_axis("sort", x, axis);
  if (x.rank() == 0) return literal(x.graph(), 0.0, DType::i64);
  Value keys = is_float(x.dtype()) ? unary(Op::ordinal, x) : cast(x, DType::i64);
  if (descending) keys = unary(Op::bit_not, keys);
  return x.graph().add(Op::sort, {keys}, {{"axis", Sym(axis)}, {"count", count}});
}

std::pair<Value, Value> top_k(Value x, std::int64_t axis, bool descending, const Sym& count) {
  const Value order = sort_order(x, axis, descending, count);
  return {gather(x, axis, order), order};
}

/// Stable sorts by each column, from the last, achieve that.
Value order_of_rows(Value rows) {
  const Sym& count = rows.size(0);
  if (rows.size(1) == 1) return sort_order(flattened(rows), 0, false, count);
  CountedLoop loop(rows.graph(), rows.size(1), true);
  const Value order = loop.read(iota(rows.graph(), {count}, 0));
  const Value column = index(loop.read(rows), {order, loop.position()}, false);
  loop.carry(order, gather(order, 0, sort_order(column, 0, false, count)));
  return loop.run().front();
}

Value starts_of_runs(Value rows) {
  const Value places = iota(rows.graph(), {rows.size(0)}, 0);
  const Value zero = like(places, 0.0);
  const Value before = index(rows, {clamp(places - like(places, 1.0), zero, {})}, false);
  return reduce(Op::bit_or, not_equal(rows, before), {1}, false) | equal(places, zero);
}

Runs runs_of(Value order, Value starts, const Sym& count) {
  const Value one = like(order, 1.0);
  const Value runs = scan(Op::add, starts, 0) - one;
  const Value zeros = expand(like(order, 0.0), {count});
  return {gather(order, 0, flattened(nonzero(starts, count))),
          index_put(order, {order}, runs, std::nullopt, false),
          index_put(zeros, {runs}, one, Op::add, false)};
}

Value count_nonzero(Value x) {
  return reduce(Op::add, cast(x, DType::boolean), all_axes(x.rank()), false);
}

Value nonzero(Value x, const Sym& count) {
  Graph& graph = x.graph();
  const Value zero = literal(graph, 0.0, DType::i64);
  if (x.rank() == 0) return expand(zero, {count, 0});
  // Each position is scattered to its rank. Those of the zeros all go to a spare slot at the end.
  const Value flags = flattened(cast(x, DType::boolean));
  const Value slots = index_put(expand(zero, {count + 1}), {ranks_among(flags, count)},
                                iota(graph, flags.shape(), 0), std::nullopt, false);
  Value rest = reshape(slice(slots, 0, 0, count), {count, 1});
  std::vector<Value> digits(x.rank());
  for (auto axis = x.rank() - 1; axis > 0; --axis) {
    const Value extent = size_value(graph, max(x.size(axis), 1));
    digits[axis] = elementwise(Op::rem, {rest, extent});
    rest = elementwise(Op::div, {rest, extent});
  }
  digits[0] = rest;
  return concat(digits, 1);
}

Value masked_scatter(Value x, Value mask, Value source) {
  const Shape shape = common_shape("masked_scatter", {x, mask});
  const Value flags = flattened(expand(mask, shape));
  // Where the mask is false, the gather reads one element of padding. That comes before the source
  // and not after it, so that reading past a source that is too short is still an index error.
  const Value ranks = with_number(Op::add, ranks_among(flags, -1), std::int64_t{1});
  const Value taken = index(pad(flattened(source), {1}, {0}, 0.0), {ranks}, false);
  return where(mask, reshape(taken, shape), x);
}

}  // namespace tilestitch::ops
