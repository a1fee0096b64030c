#include "compiler/passes/padding/token_layout.h"

#include <algorithm>

#include "compiler/ops/views.h"

namespace tilestitch::ir::padding {
namespace {

/// Its term with the most factors.
Sym leading_term(const Sym& size) {
  if (size.is_constant()) return size;
  const auto degree = [](const Term& it) { return it.factors.size(); };
  return {0, {*std::ranges::max_element(size.terms(), {}, degree)}};
}

/// By long division, since a length may be a sum, such as n + 1.
std::optional<Sym> exact_quotient(Sym a, const Sym& b) {
  constexpr int kMostTerms = 16;
  Sym quotient = 0;
  for (int i = 0; i < kMostTerms && a != 0 && b != 0; ++i) {
    const Sym part = floor_div(leading_term(a), leading_term(b));
    if (part * leading_term(b) != leading_term(a)) break;
    quotient += part;
    a = a - part * b;
  }
  return a == 0 ? std::optional(quotient) : std::nullopt;
}

Sym divided(const Sym& a, const Sym& b) { return exact_quotient(a, b).value_or(floor_div(a, b)); }

Sym stride_of(const Digit& digit, const Shape& shape) {
  return contiguous_strides(shape)[digit.axis] * digit.inner;
}

/// Nothing, if the new shape cuts through the digit.
std::optional<Digit> after_reshape(const Digit& digit, const Shape& from, const Shape& to) {
  const Shape strides = contiguous_strides(to);
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const auto inner = exact_quotient(stride_of(digit, from), strides[axis]);
    if (inner && exact_quotient(to[axis], *inner * digit.extent))
      return Digit{axis, *inner, digit.extent};
  }
  return std::nullopt;
}

/// Whether each index along the axis keeps its place, and stays apart from the others.
bool leaves_alone(const Node& node, std::int64_t axis) {
  const auto keeps_size = [&] { return node.operands[0].size(axis) == node.value().size(axis); };
  switch (node.op) {
    case Op::copy: return !node.has("placements");
    case Op::gather: return true;
    case Op::broadcast:
    case Op::reduce: return keeps_size();
    case Op::slice:
      return keeps_size() && node.get<Shape>("starts")[axis] == 0 &&
             node.get<Shape>("steps")[axis] == 1;
    case Op::concat:
    case Op::scan:
    case Op::sort:
    case Op::softmax: return node.integer("axis") != axis;
    case Op::matmul: return axis != node.value().rank() - 1 && repeated_matrix(node.operands[1]);
    default: return node.family() == Family::elementwise;
  }
}

std::optional<TokenLayout> carried(const Node& node, TokenLayout layout, bool is_forward) {
  if (node.operands.empty() || node.is_step() || element_count(node.type().shape) == 0)
    return std::nullopt;
  const Shape& operand = node.operands[0].shape();
  const Shape& result = node.type().shape;
  for (Digit& digit : layout) {
    if (node.op == Op::reshape) {
      const auto moved = is_forward ? after_reshape(digit, operand, result)
                                    : after_reshape(digit, result, operand);
      if (!moved) return std::nullopt;
      digit = *moved;
    } else if (node.op == Op::permute) {
      const Axes axes = node.integers("axes");
      digit.axis =
          is_forward ? std::ranges::find(axes, digit.axis) - axes.begin() : axes[digit.axis];
    } else if (!leaves_alone(node, digit.axis)) {
      return std::nullopt;
    }
  }
  return layout;
}

/// A shape as [before, one digit, between, the other digit, after].
struct Split {
  Shape shape;
  bool has_sequences_first = true;

  Axes to_tokens() const { return has_sequences_first ? Axes{1, 3, 0, 2, 4} : Axes{3, 1, 0, 2, 4}; }
  Axes back() const { return has_sequences_first ? Axes{2, 0, 3, 1, 4} : Axes{2, 1, 3, 0, 4}; }
};

Split split_at_digits(const Shape& shape, const TokenLayout& layout) {
  const Sym count = element_count(shape);
  std::pair<Sym, Sym> outer{count, 1};  // A stride and an extent.
  std::pair<Sym, Sym> inner{stride_of(layout[0], shape), layout[0].extent};
  if (layout.size() > 1) outer = {stride_of(layout[1], shape), layout[1].extent};
  const bool is_in_order = exact_quotient(outer.first, inner.first * inner.second).has_value();
  if (!is_in_order) std::swap(outer, inner);
  return {{divided(count, outer.first * outer.second), outer.second,
           divided(outer.first, inner.first * inner.second), inner.second, inner.first},
          is_in_order};
}

}  // namespace

std::optional<TokenLayout> attention_layout(const Shape& shape, const Sym& sequences) {
  const Digit position{std::ssize(shape) - 2, 1, shape.end()[-2]};
  if (sequences == 1) return TokenLayout{position};
  const std::int64_t axis =
      std::ranges::find_if(shape, [](const Sym& it) { return it != 1; }) - shape.begin();
  const auto inner = axis < position.axis ? exact_quotient(shape[axis], sequences) : std::nullopt;
  if (!inner) return std::nullopt;
  return TokenLayout{position, {axis, *inner, sequences}};
}

Shape packed_shape(Shape shape, const TokenLayout& layout, const Sym& tokens) {
  for (const Digit& it : layout) shape[it.axis] = divided(shape[it.axis], it.extent);
  return concatenated({tokens}, shape);
}

std::span<const Value> token_operands(const Node& node) {
  const std::span<const Value> all = node.operands;
  if (node.op == Op::matmul) return all.first(1);
  return node.op == Op::gather ? all.subspan(1) : all;
}

std::optional<TokenLayout> layout_of_result(const Node& node, const TokenLayout& of_operands) {
  return carried(node, of_operands, true);
}

std::optional<TokenLayout> layout_of_operands(const Node& node, const TokenLayout& of_result) {
  return carried(node, of_result, false);
}

std::optional<Value> repeated_matrix(Value matrices) {
  const auto sides = [](Value it) { return Shape(it.shape().end() - 2, it.shape().end()); };
  while (element_count(matrices.shape()) != element_count(sides(matrices))) {
    if (matrices.op() != Op::broadcast && matrices.op() != Op::reshape) return std::nullopt;
    const Value source = matrices.node->operands[0];
    if (source.rank() < 2 || sides(source) != sides(matrices)) return std::nullopt;
    matrices = source;
  }
  return matrices;
}

bool repeats_along(Value value, const Digit& digit) {
  return value.op() == Op::broadcast && value.node->operands[0].size(digit.axis) == 1;
}

Value by_token(Value padded, const TokenLayout& layout) {
  const Split split = split_at_digits(padded.shape(), layout);
  return reordered(ops::reshape(padded, split.shape), split.to_tokens());
}

Shape shape_by_token(const Shape& shape, const TokenLayout& layout) {
  const Split split = split_at_digits(shape, layout);
  return take(split.shape, split.to_tokens());
}

Value from_tokens(Value tokens, const Shape& shape, const TokenLayout& layout) {
  return ops::reshape(reordered(tokens, split_at_digits(shape, layout).back()), shape);
}

Value reordered(Value x, const Axes& axes) {
  Axes long_axes = axes;
  std::erase_if(long_axes, [&](std::int64_t axis) { return x.size(axis) == 1; });
  return std::ranges::is_sorted(long_axes) ? ops::reshape(x, take(x.shape(), axes))
                                           : ops::permute(x, axes);
}

}  // namespace tilestitch::ir::padding
