#include "compiler/ops/derivatives.h"

#include <cmath>
#include <numbers>

#include "base/check.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/ruled_attention.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

using ir::Node;

[[noreturn]] void refuse(const Node& node) {
  fail("grad: {} has no derivative{}", node.op,
       node.has("with") ? fmt::format(" when it combines with {}", node.combiner()) : "");
}

Value zeros(Value like_this, const Shape& shape) { return expand(like(like_this, 0.0), shape); }
Value only_where(Value condition, Value x) { return where(condition, x, like(x, 0.0)); }
Value is_zero(Value x) { return equal(x, like(x, 0.0)); }
Value root(Value x) { return unary(Op::sqrt, x); }
Value transposed(Value x) { return transpose(x, -1, -2); }

/// y is the result, and g its cotangent.
Value of_unary(const Node& node, Value x, Value y, Value g) {
  const auto bell = [&] { return unary(Op::exp, -(x * x)) * (2 * std::numbers::inv_sqrtpi); };
  switch (node.op) {
    case Op::cast: return cast(g, x.dtype());
    case Op::neg: return -g;
    case Op::abs: return only_where(not_equal(x, like(x, 0.0)), where(less(x, -x), -g, g));
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round: return zeros(x, x.shape());
    case Op::sqrt: return g / (y * 2.0);
    // A sigmoid that has saturated brings 0 to an exp that has overflowed.
    case Op::exp: return where(is_zero(g), g, g * y);
    case Op::expm1: return g * (y + 1.0);
    case Op::log: return g / x;
    case Op::log1p: return g / (x + 1.0);
    case Op::log2: return g / (x * std::numbers::ln2);
    case Op::log10: return g / (x * std::numbers::ln10);
    case Op::tanh: return g * (-(y * y) + 1.0);
    case Op::erf: return g * bell();
    case Op::erfc: return -g * bell();
    case Op::sin: return g * unary(Op::cos, x);
    case Op::cos: return -g * unary(Op::sin, x);
    case Op::tan: return g * (y * y + 1.0);
    case Op::asin: return g / root(-(x * x) + 1.0);
    case Op::acos: return -g / root(-(x * x) + 1.0);
    case Op::atan: return g / (x * x + 1.0);
    case Op::sinh: return g * unary(Op::cosh, x);
    case Op::cosh: return g * unary(Op::sinh, x);
    case Op::asinh: return g / root(x * x + 1.0);
    case Op::acosh: return g / root(x * x + -1.0);
    case Op::atanh: return g / (-(x * x) + 1.0);
    default: refuse(node);
  }
}

std::vector<Value> of_binary(const Node& node, Value a, Value b, Value y, Value g) {
  switch (node.op) {
    case Op::add: return {g, g};
    case Op::sub: return {g, -g};
    case Op::mul: return {g * b, g * a};
    case Op::div: return {g / b, -g * (y / b)};
    case Op::rem: return {g, -g * unary(Op::trunc, a / b)};
    case Op::atan2: return {g * b / (a * a + b * b), -g * a / (a * a + b * b)};
    case Op::copysign: return {where(is_zero(a), a, g * (y / a)), zeros(b, b.shape())};
    case Op::pow:
      return {where(is_zero(b), b, g * b * elementwise(Op::pow, {a, b + -1.0})),
              where(is_zero(a), a, g * y * unary(Op::log, a))};
    case Op::max:
    case Op::min: {
      // Equal operands share it, but a ReLU passes nothing on at its kink.
      const Value share = where(equal(a, b), g * (as_literal(a) ? 0.0 : 0.5), g);
      return {only_where(equal(a, y), share), only_where(equal(b, y), share)};
    }
    default: refuse(node);
  }
}

/// Adds each element of g to the element of the operand that the view takes it from.
Value of_any_view(const Node& view, Value g) {
  const Shape& source = view.operands[0].shape();
  const Shape variables = index_variables("g", g.shape());
  const auto positions = [&](const Sym& position, const Sym& extent) -> std::optional<Value> {
    Shape strides;
    for (const Sym& variable : variables) {
      const auto stride = variable == 0 ? 0 : position.stride_along(variable);
      if (!stride) return std::nullopt;
      strides.push_back(*stride);
    }
    const Sym first = position - offset_at(variables, strides);
    return strided(iota(g.graph(), {extent}, 0), g.shape(), strides, first);
  };
  const auto scattered = [&](const Shape& shape, const Shape& index) -> std::optional<Value> {
    std::vector<Value> operands{zeros(g, shape), g};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto along = positions(index[axis], shape[axis]);
      if (!along) return std::nullopt;
      operands.push_back(*along);
    }
    return g.graph().add(Op::scatter, operands, {{"with", "add"}});
  };
  // Axis by axis is better, as threads can then share out the axes that the view leaves alone.
  if (!source.empty()) {
    if (const auto sums = scattered(source, operand_index(view, variables))) return *sums;
  }
  const Sym flat = view.get<Sym>("offset") + offset_at(variables, view.get<Shape>("strides"));
  const auto sums = scattered({element_count(source)}, {flat});
  if (!sums) internal_error("a strided view is not linear");
  return reshape(*sums, source);
}

Value of_view(const Node& node, Value x, Value g) {
  if (node.op == Op::reshape) return reshape(g, x.shape());
  if (element_count(g.shape()) == 0) return zeros(x, x.shape());
  if (node.op == Op::permute) {
    return permute(g, evaluate(operand_index(node, to_shape(all_axes(x.rank()))), {}));
  }
  if (node.op == Op::broadcast) {
    Axes spread = all_axes(x.rank());
    std::erase_if(spread, [&](std::int64_t axis) { return x.size(axis) == g.size(axis); });
    return reduce(Op::add, g, spread, true);
  }
  if (node.op == Op::strided || node.get<Shape>("steps") != Shape(x.rank(), 1)) {
    return of_any_view(node, g);
  }
  const auto& before = node.get<Shape>("starts");
  Shape after = x.shape();
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) after[axis] += -before[axis] - g.size(axis);
  return pad(g, before, after, 0.0);
}

std::vector<Value> of_concat(const Node& node, Value g) {
  const std::int64_t axis = node.integer("axis");
  std::vector<Value> parts;
  Sym start = 0;
  for (const Value& part : node.operands) {
    parts.push_back(slice(g, axis, start, part.size(axis)));
    start += part.size(axis);
  }
  return parts;
}

/// Another gather or scatter at the node's indices.
Value at_indices(const Node& node, Op op, std::vector<Value> operands, bool adds = false) {
  ir::Attributes attributes;
  if (node.has("wrap")) attributes["wrap"] = Sym(1);
  if (adds) attributes["with"] = "add";
  operands.insert(operands.end(), node.operands.end() - node.operands[0].rank(),
                  node.operands.end());
  return node.graph->add(op, std::move(operands), std::move(attributes));
}

std::vector<Value> of_scatter(const Node& node, Value g) {
  const Value of_updates = at_indices(node, Op::gather, {g});
  if (!node.has("with")) {
    return {at_indices(node, Op::scatter, {g, zeros(g, of_updates.shape())}), of_updates};
  }
  if (node.combiner() != Op::add) refuse(node);
  return {g, of_updates};
}

Value of_reduce(const Node& node, Value x, Value y, Value g) {
  const Axes axes = node.integers("axes");
  if (node.combiner() == Op::add) return expand(g, x.shape());
  if (node.combiner() != Op::mul) {
    const Value wins = cast(equal(x, y), x.dtype());
    return wins * (g / reduce(Op::add, wins, axes, true));
  }
  // The product of the other elements, without dividing by a zero.
  const Value holes = cast(is_zero(x), x.dtype());
  const Value others = reduce(Op::mul, x + holes, axes, true) / (x + holes);
  return only_where(equal(reduce(Op::add, holes, axes, true), holes), g * others);
}

/// From the log-sum-exp. A pass has the node compute that, so that attention runs only once.
std::vector<Value> of_attention_by_blocks(const Node& node, Value g) {
  const std::vector<Value>& x = node.operands;
  const auto mask = x.size() == 4 ? std::optional(x[3]) : std::nullopt;
  const bool causal = node.has("causal");
  const double scale = node.get<double>("scale");
  const auto [output, lse] = attention_with_lse(x[0], x[1], x[2], mask, causal, scale);
  Attended attended{output, lse, g};
  if (node.has("lse")) std::tie(attended.of_output, attended.of_lse) = apart_from_lse(g);
  return attention_gradients(as_ruled(x[0], x[1], x[2], mask, causal, scale), attended);
}

/// The weights are computed again, and are held whole. A mask of any numbers needs that: it may be
/// so low that the log-sum-exp loses its digits.
std::vector<Value> of_attention(const Node& node, Value g) {
  if (node.has("lse") || node.has("replaces")) refuse(node);
  const Value query = node.operands[0];
  const Value key = node.operands[1];
  const double scale = node.get<double>("scale");
  const Value hidden = like(g, lowest(g.dtype()));
  Value scores = matmul(query, transposed(key)) * scale;
  if (node.operands.size() == 4) scores = scores + node.operands[3];
  if (element_count(scores.shape()) == 0) {
    std::vector<Value> nothing = node.operands;
    for (Value& operand : nothing) operand = zeros(operand, operand.shape());
    return nothing;
  }
  if (node.has("causal")) {
    const auto along = [&](std::int64_t axis) { return iota(g.graph(), scores.shape(), axis); };
    scores = where(less(along(g.rank() - 2), along(g.rank() - 1)), hidden, scores);
  }
  const Value peak = reduce(Op::max, scores, {-1}, true);
  const Value raised = unary(Op::exp, scores - only_where(not_equal(peak, hidden), peak));
  const Value total = reduce(Op::add, raised, {-1}, true);
  const Value weights = raised * where(is_zero(total), total, like(total, 1.0) / total);

  const Value of_weights = matmul(g, transposed(node.operands[2]));
  const Value of_scores =
      weights * (of_weights - reduce(Op::add, weights * of_weights, {-1}, true));
  return {matmul(of_scores, key) * scale, matmul(transposed(of_scores), query) * scale,
          matmul(transposed(weights), g), of_scores};
}

}  // namespace

std::vector<Value> pull_back(const Node& node, Value cotangent, const std::vector<bool>& needed) {
  const Value g = cotangent;
  const Value x = node.operands.front();
  const Value last = node.operands.back();
  if (node.family() == ir::Family::view) return {of_view(node, x, g)};
  switch (node.op) {
    case Op::copy: return {g};
    case Op::select: return {{}, only_where(x, g), where(x, like(g, 0.0), g)};
    case Op::concat: return of_concat(node, g);
    case Op::gather: return {at_indices(node, Op::scatter, {zeros(x, x.shape()), g}, true)};
    case Op::scatter: return of_scatter(node, g);
    case Op::reduce: return {of_reduce(node, x, node.value(), g)};
    case Op::scan: {
      if (node.combiner() != Op::add) refuse(node);
      const Axes axis{node.integer("axis")};
      return {flip(scan(Op::add, flip(g, axis), axis[0]), axis)};
    }
    case Op::matmul:
      return {needed[0] ? matmul(g, transposed(last)) : Value{},
              needed[1] ? matmul(transposed(x), g) : Value{}};
    case Op::attention: {
      const bool is_whole = node.has("replaces") || (needed.size() == 4 && needed[3]);
      std::vector<Value> all = is_whole ? of_attention(node, g) : of_attention_by_blocks(node, g);
      all.resize(node.operands.size());
      return all;
    }
    default: break;
  }
  if (node.operands.size() == 1) return {of_unary(node, x, node.value(), g)};
  return of_binary(node, x, last, node.value(), g);
}

}  // namespace tilestitch::ops
