#include "compiler/ir/rewriter.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

bool is_wide(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

/// The dtype that the elements had, before views and casts to wide integers.
DType origin_dtype(Value value) {
  value = base_of(value);
  while (value.op() == Op::cast && is_wide(value.dtype())) value = base_of(value.node->operands[0]);
  return value.dtype();
}

Value under_broadcast(Value value) {
  return value.op() == Op::broadcast ? value.node->operands[0] : value;
}

struct Factors {
  Value left;   ///< [rows, depth, 1]
  Value right;  ///< [1, depth, columns]
};

/// Graphs spell a product of integers as ops::matmul() does: as a sum over [rows, depth, columns].
std::optional<Factors> byte_factors_of(const Node& sum) {
  if (sum.op != Op::reduce || sum.combiner() != Op::add || sum.value().rank() != 3 ||
      sum.integers("axes") != Axes{1} || !is_wide(sum.type().dtype)) {
    return std::nullopt;
  }
  Value terms = sum.operands[0];
  if (terms.op() == Op::cast) terms = terms.node->operands[0];
  if (terms.op() != Op::mul || !is_wide(terms.dtype())) return std::nullopt;
  const Value left = under_broadcast(terms.node->operands[0]);
  const Value right = under_broadcast(terms.node->operands[1]);
  const Shape& shape = terms.shape();
  const bool is_product =
      left.shape() == Shape{shape[0], shape[1], 1} && right.shape() == Shape{1, shape[1], shape[2]};
  const bool are_bytes = origin_dtype(right) == DType::i8 &&
                         (origin_dtype(left) == DType::i8 || origin_dtype(left) == DType::u8);
  return is_product && are_bytes ? std::optional(Factors{left, right}) : std::nullopt;
}

}  // namespace

Graph find_integer_products(const Graph& graph, const PassOptions& options, const Target& target) {
  // With fewer, packing the right operand at each call takes longer than the plain sums.
  constexpr std::int64_t kFewestRowsToPackFor = 8;
  const std::vector<BindingTime> known = find_binding_times(graph);
  Rewriter rewriter(graph);
  const auto product_for = [&](const Node& node) -> std::optional<Value> {
    const auto factors = int8_engine(target) ? byte_factors_of(node) : std::nullopt;
    if (!factors) return std::nullopt;
    const auto [left, right] = *factors;
    const bool packs_once = options.freezes && known[right.id()] != BindingTime::at_call;
    if (!ops::fits_an_engine(right.size(1), right.size(2)) ||
        (!packs_once && left.size(0).evaluate(graph.symbols) < kFewestRowsToPackFor)) {
      return std::nullopt;
    }
    const auto matrix = [&](Value it, const Axes& axes) {
      return ops::cast(ops::reshape(rewriter[it], take(it.shape(), axes)), origin_dtype(it));
    };
    const Value sums = ops::byte_matmul(matrix(left, {0, 1}), matrix(right, {1, 2}), target);
    return ops::reshape(ops::cast(sums, node.type().dtype), node.type().shape);
  };
  for (const auto& node : graph.nodes()) {
    rewriter.target().origin = node->origin;
    const auto product = product_for(*node);
    product ? rewriter.replace(node->value(), *product) : rewriter.clone(*node);
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
