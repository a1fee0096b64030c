#include "compiler/ops/linear_algebra.h"

#include <cmath>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

Value with_batch(Value x, const Shape& batch) {
  return expand(x, concatenated(batch, {x.size(-2), x.size(-1)}));
}

Shape common_batch(std::string_view op, const std::vector<Value>& matrices) {
  std::vector<Shape> batches;
  batches.reserve(matrices.size());
  for (const Value& matrix : matrices) batches.push_back(batch_of(matrix));
  const auto batch = broadcast_shapes(batches);
  if (!batch) fail("{}({}): the batches do not broadcast", op, join(matrices, ", ", &Value::type));
  return *batch;
}

/// Both have the same batch.
Value multiply_matrices(Value a, Value b) {
  if (is_float(a.dtype())) return cast(a.graph().add(Op::matmul, {widen(a), widen(b)}), a.dtype());
  const Value rows = reshape(a, concatenated(a.shape(), {1}));
  const Value columns = reshape(b, concatenated(batch_of(b), {1, b.size(-2), b.size(-1)}));
  return cast(reduce(Op::add, rows * columns, {-2}, false), a.dtype());
}

Value repeat_heads(Value x, Value query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const Sym heads = x.size(-3);
  const std::int64_t given = heads.evaluate(x.graph().symbols);
  const std::int64_t wanted = query.size(-3).evaluate(x.graph().symbols);
  if (given <= 1 || given >= wanted || wanted % given != 0) return x;
  Shape grouped = x.shape();
  grouped.insert(grouped.end() - 2, 1);
  const Value single = reshape(x, grouped);
  grouped.end()[-3] = floor_div(query.size(-3), heads);
  Shape repeated = x.shape();
  repeated.end()[-3] = query.size(-3);
  return reshape(expand(single, grouped), repeated);
}

Value add_attention(Value query, Value key, Value value, std::optional<Value> mask, bool causal,
                    std::optional<double> scale, bool lse) {
  const DType dtype = query.dtype();
  for (const Value& operand : {query, key, value}) {
    if (operand.rank() >= 2 && operand.dtype() == dtype && is_float(dtype)) continue;
    fail("attention({}, {}, {}): the operands must be matrices of one float dtype", query.type(),
         key.type(), value.type());
  }
  query = widen(query);
  if (!scale && query.size(-1).is_constant()) {
    scale = 1 / std::sqrt(static_cast<double>(query.size(-1).constant()));
  } else if (!scale) {
    query = query * rsqrt(cast(size_value(query.graph(), query.size(-1)), query.dtype()));
  }
  std::vector<Value> operands = with_equal_batches({query, widen(key), widen(value)});
  if (mask) {
    operands.push_back(expand(additive_mask(*mask, query.dtype()),
                              concatenated(batch_of(operands[0]), {query.size(-2), key.size(-2)})));
  }
  ir::Attributes attributes{{"scale", scale.value_or(1.0)}};
  if (causal) attributes["causal"] = Sym(1);
  if (lse) attributes["lse"] = Sym(1);
  return query.graph().add(Op::attention, operands, attributes);
}

}  // namespace

Value matmul(Value a, Value b) {
  const auto refuse = [&](std::string_view reason) {
    fail("matmul({}, {}): {}", a.type(), b.type(), reason);
  };
  if (a.rank() == 0 || b.rank() == 0) refuse("an operand has no axis");
  if (a.dtype() != b.dtype()) refuse("the dtypes differ");
  const Sym depth = a.size(-1);
  if (const Sym other = b.size(b.rank() == 1 ? -1 : -2); depth != other) {
    refuse(fmt::format("the inner sizes {} and {} differ", depth, other));
  }
  const Shape rows = take(a.shape(), all_axes(a.rank() - 1));
  const Shape columns = b.rank() == 1 ? Shape{} : Shape{b.size(-1)};
  if (b.rank() <= 2) {  // One tall product beats a batch of short ones.
    const Value product = multiply_matrices(reshape(a, {element_count(rows), depth}),
                                            reshape(b, {depth, element_count(columns)}));
    return reshape(product, concatenated(rows, columns));
  }
  const Value matrices = a.rank() == 1 ? reshape(a, {1, depth}) : a;
  const Shape batch = common_batch("matmul", {matrices, b});
  const Value product = multiply_matrices(with_batch(matrices, batch), with_batch(b, batch));
  return a.rank() == 1 ? reshape(product, concatenated(batch, columns)) : product;
}

Value attention(Value query, Value key, Value value, std::optional<Value> mask, bool causal,
                std::optional<double> scale) {
  return cast(add_attention(query, key, value, mask, causal, scale, false), query.dtype());
}

std::pair<Value, Value> attention_with_lse(Value query, Value key, Value value,
                                           std::optional<Value> mask, bool causal,
                                           std::optional<double> scale) {
  const auto [output, lse] =
      apart_from_lse(add_attention(query, key, value, mask, causal, scale, true));
  return {cast(output, query.dtype()), lse};
}

std::vector<Value> with_equal_batches(std::vector<Value> operands) {
  for (Value& operand : operands) operand = repeat_heads(operand, operands[0]);
  const Shape batch = common_batch("attention", operands);
  for (Value& operand : operands) operand = with_batch(operand, batch);
  return operands;
}

Value additive_mask(Value mask, DType dtype) {
  if (mask.dtype() != DType::boolean) return cast(mask, dtype);
  return where(mask, literal(mask.graph(), 0.0, dtype),
               literal(mask.graph(), lowest(dtype), dtype));
}

std::pair<Value, Value> apart_from_lse(Value both) {
  const Sym width = both.size(-1) - 1;
  return {slice(both, -1, 0, width),
          reshape(slice(both, -1, width, 1), take(both.shape(), all_axes(both.rank() - 1)))};
}

}  // namespace tilestitch::ops
