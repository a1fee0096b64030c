#include <cmath>
#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

bool is_wide(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

struct Factors {
  Value left;   ///< [rows, depth, 1]
  Value right;  ///< [1, depth, columns]
};

/// Graphs spell a product of integers as ops::matmul() does: as a sum over [rows, depth, columns].
std::optional<Factors> byte_factors_of(const Node& sum, Value terms) {
  if (sum.combiner() != Op::add || sum.value().rank() != 3 || sum.integers("axes") != Axes{1} ||
      !is_wide(sum.type().dtype)) {
    return std::nullopt;
  }
  if (terms.op() == Op::cast) terms = terms.node->operands[0];
  if (terms.op() != Op::mul || !is_wide(terms.dtype())) return std::nullopt;
  const Value left = under_broadcast(terms.node->operands[0]);
  const Value right = under_broadcast(terms.node->operands[1]);
  const Shape& shape = terms.shape();
  const bool is_product =
      left.shape() == Shape{shape[0], shape[1], 1} && right.shape() == Shape{1, shape[1], shape[2]};
  const DType dtype = ops::origin_dtype(left);
  const bool are_bytes =
      ops::origin_dtype(right) == DType::i8 && (dtype == DType::i8 || dtype == DType::u8);
  return is_product && are_bytes ? std::optional(Factors{left, right}) : std::nullopt;
}

/// A factor of a product, as `(codes - zero) * scale`. Only the codes vary along the depth.
struct Affine {
  Value codes;
  Value zero;
  Value scale;

  bool has_zero() const { return ops::as_literal(zero) != Number(std::int64_t{0}); }
};

std::optional<Affine> as_affine(Value matrices, std::int64_t depth_axis, DType dtype) {
  const auto floats = ops::as_dequantized(matrices);
  // Scales are applied in f32.
  if (!floats || (floats->scale && matrices.dtype() == DType::f64)) return std::nullopt;
  const auto zero = floats->zero_along(depth_axis, dtype);
  const auto scale = floats->scale_along(depth_axis);
  if (!zero || !scale) return std::nullopt;
  return Affine{floats->codes_in(dtype), *zero, *scale};
}

/// The sums of bytes are exact in f32, at any depth that fits an engine.
Value totals_of(Value codes, std::int64_t axis, DType dtype) {
  return ops::cast(ops::reduce(Op::add, ops::cast(codes, DType::f32), {axis}, true), dtype);
}

Value times(Value x, Value scale) { return ops::as_literal(scale) == Number(1.0) ? x : x * scale; }

// In both products, the totals of rows come first, so that the product's epilogue can read them.

Value product_in_integers(const Affine& a, const Affine& b, DType dtype, const Target& target) {
  constexpr std::int64_t kDeepestInI32 = std::numeric_limits<std::int32_t>::max() / (255 * 255);
  const std::int64_t depth = b.codes.size(0).constant();
  // A zero point that is no code may be any number, whose share would overflow i32.
  const bool fits =
      !is_float(a.zero.dtype()) && !is_float(b.zero.dtype()) && depth <= kDeepestInI32;
  const DType exact = fits ? DType::i32 : DType::f64;
  const Value a_zero = ops::cast(a.zero, exact);
  const Value of_rows = totals_of(a.codes, 1, exact) - a_zero * ops::like(a_zero, depth);
  const Value of_columns = totals_of(b.codes, 0, exact);
  Value sums = ops::byte_matmul(a.codes, b.codes, target);
  if (a.has_zero()) sums = ops::cast(sums, exact) - a_zero * of_columns;
  if (b.has_zero()) sums = ops::cast(sums, exact) - ops::cast(b.zero, exact) * of_rows;
  return times(times(ops::cast(sums, dtype), b.scale), a.scale);
}

/// The integers that f64 values were cast from, through any views.
std::optional<Value> integers_behind(Value floats) {
  if (floats.dtype() != DType::f64 || floats.node->operands.size() != 1) return std::nullopt;
  const Value source = floats.node->operands[0];
  if (floats.op() == Op::cast && source.dtype() == DType::i32) return source;
  const auto integers =
      floats.node->family() == Family::view ? integers_behind(source) : std::nullopt;
  return integers ? std::optional(ops::seen_through({floats}, *integers)) : std::nullopt;
}

/// Only a widening is left between the bytes and the product, which a kernel does as it reads.
Value product_in_floats(Value a, const Affine& b) {
  const Value of_rows = ops::reduce(Op::add, a, {-1}, true);
  Value sums = a.graph().add(Op::matmul, {a, ops::cast(b.codes, DType::f32)});
  if (b.has_zero()) sums = sums - ops::cast(b.zero, DType::f32) * of_rows;
  return times(sums, b.scale);
}

/// Whether rows are windows whose runs end within a lane's terms, so that they must be copied.
bool has_ragged_runs(Value rows, const Engine& engine) {
  return rows.op() == Op::reshape && rows.node->operands[0].op() == Op::strided &&
         rows.node->operands[0].rank() > 2 &&
         mod(rows.node->operands[0].size(-1), most_terms(engine.left)) != 0;
}

/// Applies a gather to the operands of what decodes a table, so that only what it takes is decoded.
Value decoded_after(const std::function<Value(Value)>& gather, Value table) {
  const Node& node = *table.node;
  if (node.family() == Family::view) {
    const auto through_view = [&](Value it) {
      return gather(it.graph().add(node.op, {it}, node.attributes, {it.dtype(), table.shape()}));
    };
    return decoded_after(through_view, node.operands[0]);
  }
  if (node.family() != Family::elementwise) return gather(table);
  std::vector<Value> taken{decoded_after(gather, node.operands[0])};
  if (node.operands.size() > 1) taken.push_back(gather(node.operands[1]));
  return table.graph().add(node.op, taken, node.attributes, {table.dtype(), taken[0].shape()});
}

class ByteReaders {
 public:
  ByteReaders(const Graph& graph, const PassOptions& options, const Target& target)
      : options_(options), target_(target), known_(find_binding_times(graph)) {}

  std::optional<Value> operator()(const Node& node, const std::vector<Value>& operands) const {
    if (node.op == Op::gather) return lookup(node, operands);
    if (node.op == Op::reduce) return sum_of_integers(node, operands[0]);
    if (node.op == Op::cast && node.type().dtype == DType::i32) return integers_behind(operands[0]);
    const bool is_product = node.op == Op::matmul && !is_half(node.operands[1].dtype()) &&
                            is_float(node.operands[1].dtype()) && node.attributes.empty();
    if (!is_product || !ops::as_dequantized(operands[1])) return std::nullopt;
    const bool has_weights = known_[base_of(node.operands[1]).id()] != BindingTime::at_call;
    const auto product = dequantized_product(operands[0], operands[1], has_weights);
    return product ? std::optional(ops::reshape(*product, node.type().shape)) : std::nullopt;
  }

 private:
  /// With fewer, a product's time is that of fetching or packing its right operand.
  static bool has_many_rows(Value left, std::int64_t axis) {
    constexpr std::int64_t kFewest = 8;
    return left.size(axis).evaluate(left.graph().symbols) >= kFewest;
  }

  bool suits_engine(Value left, const Sym& depth, const Sym& columns, bool has_weights) const {
    return int8_engine(target_) != nullptr && ops::fits_an_engine(depth, columns) &&
           ((options_.freezes && has_weights) || has_many_rows(left, 0));
  }

  static std::optional<Value> lookup(const Node& node, std::vector<Value> operands) {
    const Value table = operands[0];
    if (!ops::is_decoded(table)) return std::nullopt;
    const auto gather = [&](Value it) {
      operands[0] = it;
      return it.graph().add(Op::gather, operands, node.attributes);
    };
    return decoded_after(gather, table);
  }

  std::optional<Value> sum_of_integers(const Node& node, Value terms) const {
    const auto old = byte_factors_of(node, node.operands[0]);
    const auto factors = byte_factors_of(node, terms);
    if (!old || !factors) return std::nullopt;
    const auto [left, right] = *factors;
    const bool has_weights = known_[old->right.id()] != BindingTime::at_call;
    if (!suits_engine(left, right.size(1), right.size(2), has_weights)) return std::nullopt;
    const auto matrix = [](Value it, const Axes& axes) {
      return ops::reshape(ops::as_bytes(it), take(it.shape(), axes));
    };
    const Value sums = ops::byte_matmul(matrix(left, {0, 1}), matrix(right, {1, 2}), target_);
    return ops::reshape(ops::cast(sums, node.type().dtype), node.type().shape);
  }

  std::optional<Value> dequantized_product(Value left, Value right, bool has_weights) const {
    const Shape matrix{right.size(-2), right.size(-1)};
    if (!matrix[0].is_constant() || matrix[0] == 0) return std::nullopt;
    const Value base = base_of(right);
    const bool is_bf16 = widens(base) && base.node->operands[0].dtype() == DType::bf16;
    const auto shared =
        right.rank() > 2 ? ops::without_repeats(right, all_axes(right.rank() - 2)) : std::nullopt;
    if (shared && element_count(shared->shape()) == element_count(matrix)) {
      const Shape rows = take(left.shape(), all_axes(left.rank() - 1));
      left = ops::reshape(left, {element_count(rows), matrix[0]});
      right = ops::reshape(*shared, matrix);
    }
    const auto b = as_affine(right, right.rank() - 2, DType::i8);
    if (!b) return std::nullopt;
    const bool is_f64 = right.dtype() == DType::f64;
    if (right.rank() == 2 && suits_engine(left, matrix[0], matrix[1], has_weights)) {
      const Engine& engine = *int8_engine(target_, ops::are_small_codes(b->codes));
      const bool prefers_floats = !is_f64 && has_ragged_runs(left, engine);
      const auto a = prefers_floats ? std::nullopt : as_affine(left, 1, engine.left);
      if (a) return product_in_integers(*a, *b, right.dtype(), target_);
    }
    const bool has_faster_way =
        is_bf16 && faster_than_f32(target_, DType::bf16) != nullptr && has_many_rows(left, -2);
    // Unsigned codes move to the range of i8. Small ones would lose digits by that.
    constexpr double kNearMiddle = 16;
    const auto zero = ops::as_literal(b->zero);
    const bool may_be_small =
        ops::origin_dtype(ops::as_dequantized(right).value().codes) == DType::u8 &&
        (!zero || std::fabs(as_double(*zero)) > kNearMiddle);
    const bool widens_bytes = backend_of(target_).passes.packs_floats;
    if (!has_weights || !widens_bytes || is_f64 || has_faster_way || may_be_small)
      return std::nullopt;
    return product_in_floats(left, *b);
  }

  PassOptions options_;
  const Target& target_;
  std::vector<BindingTime> known_;
};

}  // namespace

Graph find_integer_products(const Graph& graph, const PassOptions& options, const Target& target) {
  return rewrite(graph, ByteReaders(graph, options, target));
}

}  // namespace tilestitch::ir
