#include "compiler/ops/indexing.h"

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

Value as_index(std::string_view op, Value x, Value indices) {
  if (!is_integer(indices.dtype())) {
    fail("{}({}, {}): the indices must be integers", op, x.type(), indices.type());
  }
  return cast(indices, DType::i64);
}

/// The primitives take an index for every axis, all of one shape.
std::vector<Value> full_indices(Value x, Subscripts subscripts) {
  if (std::ssize(subscripts) > x.rank()) {
    fail("index({}): there are {} subscripts", x.type(), subscripts.size());
  }
  subscripts.resize(x.rank());
  Axes indexed;
  std::vector<Value> given;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (const auto& subscript = subscripts[axis]) {
      indexed.push_back(axis);
      given.push_back(as_index("index", x, *subscript));
    }
  }
  if (given.empty()) fail("index({}): there is no subscript", x.type());

  // Adjacent subscripts put their axes in place of those that they index; others put them first.
  const bool adjacent = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  const std::int64_t place = adjacent ? indexed.front() : 0;
  const Shape picked = common_shape("index", given);
  const Axes whole = all_axes(x.rank(), indexed);
  Shape shape = take(x.shape(), whole);
  shape.insert(shape.begin() + place, picked.begin(), picked.end());

  std::vector<Value> indices(x.rank());
  for (std::int64_t i = 0; i < std::ssize(whole); ++i) {
    indices[whole[i]] = iota(x.graph(), shape, i < place ? i : i + std::ssize(picked));
  }
  const Shape trailing(whole.size() - place, 1);
  for (std::size_t i = 0; i < given.size(); ++i) {
    indices[indexed[i]] =
        expand(reshape(given[i], concatenated(given[i].shape(), trailing)), shape);
  }
  return indices;
}

std::vector<Value> indices_along(std::string_view op, Value x, std::int64_t axis, Value along) {
  axis = checked_axis(op, x, axis);
  if (along.rank() != x.rank()) fail("{}({}, {}): the ranks differ", op, x.type(), along.type());
  std::vector<Value> indices(x.rank());
  for (std::int64_t i = 0; i < x.rank(); ++i) {
    indices[i] = i == axis ? as_index(op, x, along) : iota(x.graph(), along.shape(), i);
  }
  return indices;
}

Value add_indexed(Op op, std::vector<Value> operands, const std::vector<Value>& indices,
                  std::optional<Op> combine, bool wrap, ir::Attributes attributes = {}) {
  const Value x = operands.front();
  if (wrap) attributes["wrap"] = Sym(1);
  if (combine) attributes["with"] = to_string(for_dtype(*combine, x.dtype()));
  operands.insert(operands.end(), indices.begin(), indices.end());
  return x.graph().add(op, std::move(operands), std::move(attributes));
}

Value at_least_1d(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

}  // namespace

Value index(Value x, const Subscripts& subscripts, bool wrap) {
  return add_indexed(Op::gather, {x}, full_indices(x, subscripts), std::nullopt, wrap);
}

Value take_along(Value x, std::int64_t axis, Value indices) {
  Subscripts subscripts(checked_axis("take", x, axis) + 1);
  subscripts.back() = indices;
  return index(x, subscripts, true);
}

Value embedding(Value table, Value rows, bool wrap) {
  return add_indexed(Op::gather, {table}, full_indices(table, {rows}), std::nullopt, wrap,
                     {{"embedding", Sym(1)}});
}

Value index_put(Value x, const Subscripts& subscripts, Value updates, std::optional<Op> combine,
                bool wrap) {
  const std::vector<Value> indices = full_indices(x, subscripts);
  const Shape& shape = indices.front().shape();
  while (updates.rank() > std::ssize(shape) && updates.size(0) == 1) {
    updates = reshape(updates, take(updates.shape(), all_axes(updates.rank(), {0})));
  }
  return add_indexed(Op::scatter, {x, expand(updates, shape)}, indices, combine, wrap);
}

Subscripts subscripts_at(Value positions) {
  Subscripts columns;
  for (std::int64_t axis = 0; axis < positions.size(1).constant(); ++axis) {
    columns.emplace_back(reshape(slice(positions, 1, axis, 1), {positions.size(0)}));
  }
  return columns;
}

Value pad_with_edges(Value x, const Shape& before, const Shape& after) {
  Graph& graph = x.graph();
  for (auto axis = x.rank() - 1; axis >= 0; --axis) {
    if (before.at(axis) == 0 && after.at(axis) == 0) continue;
    if (provably_at_most(0, min(before[axis], after.at(axis))) &&
        provably_at_most(1, x.size(axis))) {
      const auto copies = [&](const Sym& place, const Sym& count) {
        Shape shape = x.shape();
        shape[axis] = count;
        return expand(slice(x, axis, place, 1), shape);
      };
      x = concat({copies(0, before[axis]), x, copies(x.size(axis) - 1, after[axis])}, axis);
      continue;
    }
    // Amounts that may cut elements off need a lookup, which is slower.
    const Value places = iota(graph, {before[axis] + x.size(axis) + after.at(axis)}, 0);
    Subscripts subscripts(axis + 1);
    subscripts.back() = clamp(places - size_value(graph, before[axis]), size_value(graph, 0),
                              size_value(graph, x.size(axis) - 1));
    x = index(x, subscripts, false);
  }
  return x;
}

Value update_slice(Value x, Value part, std::int64_t axis, const Sym& start, bool in_place,
                   const Sym& step) {
  axis = checked_axis("update_slice", x, axis);
  const Sym& length = part.size(axis);
  const Sym& extent = x.size(axis);
  // A concat fuses with what reads it, but a scatter can write into an input in place.
  if (step == 1 && !in_place) {
    const Sym end = start + length;
    return concat({slice(x, axis, 0, start), part, slice(x, axis, end, extent - end)}, axis);
  }
  Subscripts subscripts(axis + 1);
  subscripts[axis] = slice(iota(x.graph(), {extent}, 0), 0, start, length, step);
  return index_put(x, subscripts, part, std::nullopt, false);
}

Value gather(Value x, std::int64_t axis, Value indices) {
  x = at_least_1d(x);
  const auto full = indices_along("gather", x, axis, at_least_1d(indices));
  return reshape(add_indexed(Op::gather, {x}, full, std::nullopt, false), indices.shape());
}

Value scatter(Value x, std::int64_t axis, Value indices, Value updates, std::optional<Op> combine) {
  if (combine == Op::add && is_half(x.dtype())) {
    return cast(scatter(widen(x), axis, indices, widen(updates), combine), x.dtype());
  }
  indices = at_least_1d(indices);
  if (updates.rank() == 0) updates = expand(updates, indices.shape());
  const auto full = indices_along("scatter", at_least_1d(x), axis, indices);
  // The updates may be larger than the indices, which then choose from their first part.
  for (std::int64_t i = 0; i < indices.rank(); ++i) updates = slice(updates, i, 0, indices.size(i));
  return reshape(add_indexed(Op::scatter, {at_least_1d(x), updates}, full, combine, false),
                 x.shape());
}

}  // namespace tilestitch::ops
