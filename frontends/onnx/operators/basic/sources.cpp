// Operators that make a tensor of constants, sizes or random numbers.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/random.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

constexpr std::int64_t kTypicalLength = 256;

Operands constant(Call& call) {
  for (const auto& [name, ignored] : call.node().attributes) {
    if (!call.has(name)) continue;
    const Attribute& it = call.attribute(name);
    if (it.tensor) {
      const ElementType* type = it.tensor->type;
      return {{call.builder().stored(*it.tensor, call.graph().origin->name),
               type->is_narrow() ? type : nullptr}};
    }
    const Value list = call.moved(name, 0).value();
    const Value typed = ops::cast(list, name.starts_with("value_float") ? DType::f32 : DType::i64);
    return {name.ends_with('s') ? typed : ops::reshape(typed, {})};
  }
  fail("it has no value");
}

Operands constant_of_shape(Call& call) {
  const auto stored = call.has("value") ? call.attribute("value").tensor : nullptr;
  if (stored) stored->type->dtype();
  const Value fill = stored ? ops::reshape(call.builder().stored(*stored, "value"), {})
                            : ops::literal(call.graph(), 0.0, DType::f32);
  return {ops::expand(fill, call.builder().shape_in(call[0]))};
}

Operands shape(Call& call) {
  const Value x = call.codes(0);
  const Sym start = call.integer("start", 0);
  const Sym length = ops::slice_length(start, call.integer("end", x.rank()), 1, x.rank());
  const auto first = x.shape().begin() + ops::slice_start(start, 1, x.rank()).constant();
  return {call.builder().tensor_of({first, first + length.constant()}, {length})};
}

Operands size(Call& call) {
  return {ops::size_value(call.graph(), element_count(call.codes(0).shape()))};
}

Operands range(Call& call) {
  Builder& builder = call.builder();
  const DType dtype = call[0].dtype();
  const auto scalar = [&](int input) {
    return ops::cast(ops::reshape(call[input], {}),
                     is_float(dtype) ? math_type(dtype) : DType::i64);
  };
  const Value start = scalar(0);
  const Value step = scalar(2);
  const Value span = scalar(1) - start;
  const auto known_span = builder.known_sizes(span);
  const auto known_step = is_float(dtype) ? std::nullopt : ops::as_literal(builder.folded(step));
  Sym count;
  if (known_step == Number(std::int64_t{0})) fail("its step is 0");
  if (known_span && known_step) {
    const std::int64_t stride = std::get<std::int64_t>(*known_step);
    count =
        max(ceil_div(known_span->front() * (stride < 0 ? -1 : 1), max(stride, -Sym(stride))), 0);
  } else {
    const Value steps = is_float(dtype) ? ops::cast(ops::unary(Op::ceil, span / step), DType::i64)
                                        : -ops::floor_divide(-span, step);
    count = builder.sizes(ops::relu(steps), kTypicalLength).front();
  }
  Value values = ops::cast(ops::iota(call.graph(), {count}, 0), start.dtype());
  if (known_step != Number(std::int64_t{1})) values = values * step;
  if (ops::as_literal(builder.folded(start)) != Number(std::int64_t{0})) values = values + start;
  return {ops::cast(values, dtype)};
}

Operands eye_like(Call& call) {
  const Value x = call[0];
  expect_rank(x, 2, 2);
  const Value above = ops::iota(call.graph(), x.shape(), 1) - ops::iota(call.graph(), x.shape(), 0);
  return {ops::cast(ops::with_number(Op::eq, above, call.integer("k", 0)),
                    call.dtype("dtype", x.dtype()))};
}

ir::Type random_type(Call& call) {
  if (!call.has(0)) return {call.dtype("dtype", DType::f32), to_shape(call.integers("shape"))};
  return {call.dtype("dtype", call[0].dtype()), call[0].shape()};
}

Operands random_normal(Call& call) {
  const ir::Type type = random_type(call);
  return {ops::normal(call.random_key(), type.shape, type.dtype) * call.real("scale", 1) +
          call.real("mean", 0)};
}

Operands random_uniform(Call& call) {
  const ir::Type type = random_type(call);
  const double low = call.real("low", 0);
  return {ops::uniform(call.random_key(), type.shape, type.dtype) * (call.real("high", 1) - low) +
          low};
}

Operands bernoulli(Call& call) {
  const ir::Type type = random_type(call);
  return {ops::cast(ops::bernoulli(call.random_key(), type.shape, call[0]), type.dtype)};
}

Operands dropout(Call& call) {
  const Value x = call[0];
  const Value ratio = call.optional(1).value_or(ops::like(x, 0.5));
  if (!call.has(2) || !call.builder().decide(call[2]))
    return {x, ops::expand(ops::literal(call.graph(), 1.0, DType::boolean), x.shape())};
  const Value share = ops::like(ratio, 1.0) - ops::reshape(ratio, {});
  const Value kept = ops::bernoulli(call.random_key(), x.shape(), share);
  return {ops::where(kept, x / ops::cast(share, x.dtype()), ops::like(x, 0.0)), kept};
}

}  // namespace

Operators source_operators() {
  return {
      {"Constant", constant, "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", constant_of_shape, "value"},
      {"Shape", shape, "start end"},
      {"Size", size},
      {"Range", range, "stash_type"},
      {"EyeLike", eye_like, "dtype k"},
      {"RandomNormal", random_normal, "dtype mean scale seed shape"},
      {"RandomNormalLike", random_normal, "dtype mean scale seed"},
      {"RandomUniform", random_uniform, "dtype high low seed shape"},
      {"RandomUniformLike", random_uniform, "dtype high low seed"},
      {"Bernoulli", bernoulli, "dtype seed"},
      {"Dropout", dropout, "ratio seed"},
  };
}

}  // namespace tilestitch::onnx
