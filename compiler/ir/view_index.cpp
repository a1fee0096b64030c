#include "compiler/ir/view_index.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/engine.h"

namespace tilestitch::ir {

Sym offset_in(Value base, const Shape& strides, Value view, Shape index) {
  for (; view != base; view = view.node->operands[0]) {
    if (view.op() != Op::cast) index = operand_index(*view.node, index);
  }
  return offset_at(index, strides);
}

Shape reshape_index(const Shape& index, const Shape& from, const Shape& to) {
  // The shapes are cut wherever both can be, and each piece is regrouped by itself. That spares the
  // simplifier, which cannot drop a remainder where a concat's index may be out of range.
  const auto head = [](const Shape& all, std::int64_t count) {
    return Shape(all.begin(), all.begin() + count);
  };
  const auto tail = [](const Shape& all, std::int64_t first) {
    return Shape(all.begin() + first, all.end());
  };
  const auto in_two = [&](std::int64_t i, std::int64_t j) {
    return concatenated(reshape_index(head(index, i), head(from, i), head(to, j)),
                        reshape_index(tail(index, i), tail(from, i), tail(to, j)));
  };
  if (from == to) return index;
  const std::int64_t given = std::ssize(from);
  const std::int64_t wanted = std::ssize(to);
  if (given > 0 && wanted > 0 && from.front() == to.front()) return in_two(1, 1);
  if (given > 0 && wanted > 0 && from.back() == to.back()) return in_two(given - 1, wanted - 1);
  for (std::int64_t i = 1; i < given; ++i) {
    const Sym count = element_count(head(from, i));
    for (std::int64_t j = 1; j < wanted && count != 0; ++j) {
      if (count == element_count(head(to, j))) return in_two(i, j);
    }
  }
  return unflatten_index(flatten_index(index, from), to);
}

Shape operand_index(const Node& view, const Shape& index) {
  const Shape& source = view.operands[0].shape();
  Shape result = index;
  switch (view.op) {
    case Op::reshape: return reshape_index(index, view.type().shape, source);
    case Op::strided:
      return unflatten_index(view.get<Sym>("offset") + offset_at(index, view.get<Shape>("strides")),
                             source);
    case Op::permute: {
      const Axes axes = view.integers("axes");
      for (std::size_t axis = 0; axis < index.size(); ++axis) result[axes[axis]] = index[axis];
      return result;
    }
    case Op::broadcast:
      for (std::size_t axis = 0; axis < index.size(); ++axis) {
        if (source[axis] == 1) result[axis] = 0;
      }
      return result;
    case Op::slice:
      for (std::size_t axis = 0; axis < index.size(); ++axis) {
        result[axis] =
            view.get<Shape>("starts")[axis] + view.get<Shape>("steps")[axis] * index[axis];
      }
      return result;
    default: internal_error(to_string(view.op) + " is not a view");
  }
}

Shape window_strides(const Shape& shape, const Shape& steps, const Shape& dilation) {
  const std::size_t leading = shape.size() - steps.size();
  Shape strides = contiguous_strides(shape);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    strides.push_back(strides[leading + i] * steps[i]);
    strides[leading + i] *= dilation[i];
  }
  return strides;
}

std::int64_t typical_elements(Value value) {
  return element_count(value.shape()).evaluate(value.graph().symbols);
}

bool is_windows(const Node& node) {
  if (node.op != Op::strided || !node.has("steps") || !node.has("dilation")) return false;
  // Only the offset and the strides define the view, and graph text may note something else.
  const Shape& whole = node.operands[0].shape();
  const auto& steps = node.get<Shape>("steps");
  const auto& dilation = node.get<Shape>("dilation");
  const auto is_positive = [](const Sym& it) { return it.is_constant() && it.constant() > 0; };
  return steps.size() <= whole.size() && dilation.size() == steps.size() &&
         std::ranges::all_of(concatenated(steps, dilation), is_positive) &&
         node.get<Sym>("offset") == 0 &&
         node.get<Shape>("strides") == window_strides(whole, steps, dilation) &&
         std::equal(whole.begin(), whole.end() - std::ssize(steps), node.type().shape.begin());
}

bool is_broadcast(Value value) {
  return provably_at_most(element_count(base_of(value).shape()) + 1, element_count(value.shape()));
}

Value all_panels_of(Value panels) {
  if (panels.op() != Op::slice || panels.rank() != 3) return panels;
  const Value all = panels.node->operands[0];
  const bool is_run = panels.node->get<Shape>("steps") == Shape(3, 1) &&
                      take(all.shape(), {1, 2}) == take(panels.shape(), {1, 2});
  return is_run ? all : panels;
}

bool widens(Value value) {
  return value.op() == Op::cast && value.dtype() == DType::f32 &&
         (is_half(value.node->operands[0].dtype()) || value.node->operands[0].dtype() == DType::i8);
}

std::optional<MatrixLayout> matrix_layout(Value matrices, const Shape& batch_index, Value base,
                                          const Shape& strides) {
  const Shape place = index_variables("m", {matrices.size(-2), matrices.size(-1)});
  const Sym offset = offset_in(base, strides, matrices, concatenated(batch_index, place));
  const auto stride = [&](const Sym& axis) { return axis == 0 ? 0 : offset.stride_along(axis); };
  const auto row_stride = stride(place[0]);
  const auto column_stride = stride(place[1]);
  if (!row_stride || !column_stride) return std::nullopt;
  return MatrixLayout{offset - *row_stride * place[0] - *column_stride * place[1], *row_stride,
                      *column_stride};
}

std::optional<MatrixLayout> matrix_layout(Value matrices, Value base) {
  return matrix_layout(
      matrices, index_variables("b", batch_of(matrices)), base,
      base.op() == Op::input ? base.node->get<Shape>("strides") : contiguous_strides(base.shape()));
}

std::optional<WindowsLayout> windows_layout(Value matrices, const Shape& index, Value base,
                                            const Shape& strides) {
  if (matrices == base || matrices.op() != Op::reshape || matrices.node->operands[0].rank() == 0 ||
      !matrices.size(-1).is_constant()) {
    return std::nullopt;
  }
  const Shape& parts = matrices.node->operands[0].shape();
  const Sym& depth = matrices.size(-1);
  const auto in_runs_of = [&](const Sym& length,
                              bool is_interleaved) -> std::optional<WindowsLayout> {
    if (!length.is_constant() || length.constant() < 2 || depth == 0 || mod(depth, length) != 0 ||
        mod(length, std::max(most_terms(matrices.dtype()), 1)) != 0) {
      return std::nullopt;
    }
    const Sym run = Sym::index("run", floor_div(depth, length));
    const Sym within = Sym::index("within", length);
    const Sym column =
        is_interleaved ? within * floor_div(depth, length) + run : run * length + within;
    const Sym start =
        recombine(offset_in(base, strides, matrices, concatenated(index, {column}))) - within;
    const Sym row_offset = start.substitute({{run.name(), 0}});
    const Sym run_offset = start - row_offset;
    const auto moves_runs = [&](const Sym& it) { return it != 0 && run_offset.depends_on(it); };
    if (start.depends_on(within) || std::ranges::any_of(index, moves_runs)) return std::nullopt;
    return WindowsLayout{run, length, row_offset, run_offset, is_interleaved};
  };
  if (auto layout = in_runs_of(parts.back(), false)) return layout;
  // The runs may lie along the outermost of the axes that make up a row.
  Sym inner = 1;
  for (auto part = parts.rbegin(); part != parts.rend(); inner *= *part++) {
    if (inner * *part == depth) return in_runs_of(*part, true);
  }
  return std::nullopt;
}

std::optional<SeparableLayout> separable_layout(Value matrices, const Shape& batch_index,
                                                Value base, const Shape& strides) {
  const Sym row = Sym::index("term", matrices.size(-2));
  const Sym column = Sym::index("place", matrices.size(-1));
  const Shape rows = concatenated(batch_index, {row});
  const Sym offset = recombine(offset_in(base, strides, matrices, concatenated(rows, {column})));
  const Sym row_offset = offset.substitute({{column.name(), 0}});
  const Sym column_offset = recombine(offset - row_offset);
  const auto moves_columns = [&](const Sym& it) { return it != 0 && column_offset.depends_on(it); };
  if (std::ranges::any_of(rows, moves_columns)) return std::nullopt;
  return SeparableLayout{row, column, row_offset, column_offset};
}

}  // namespace tilestitch::ir
