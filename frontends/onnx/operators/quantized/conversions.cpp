// From floats to codes, and back.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "frontends/onnx/operators/quantized/codes.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// Applies `formula` to x, a scale and a zero point, as the node's attributes line them up.
template <class Formula>
Value by_granularity(Call& call, Value x, Value scale, Value zero, const Formula& formula) {
  Builder& builder = call.builder();
  const std::int64_t length = call.integer("block_size", 0);
  if (length == 0 || element_count(scale.shape()) == 1) {
    const auto fitted = [&](Value it) {
      return along_axis_of(builder, x, call.integer("axis", 1), it);
    };
    return formula(x, fitted(scale), fitted(zero));
  }
  const Blocks blocks(builder, x.shape(), call.axis("axis", x.rank(), 1), length);
  return blocks.joined(formula(blocks.cut(x), blocks.spread(scale), blocks.spread(zero)));
}

const ElementType& type_to_quantize_to(Call& call) {
  constexpr int kMostBits = 16;
  const std::int64_t number = call.integer("output_dtype", 0);
  if (number == 0)
    return call.has(2) ? type_of_codes(call, 2, kMostBits) : element_type_of(DType::u8);
  const ElementType& type = element_type(number);
  if (!type.held_as || !is_integer(*type.held_as) || type.bits > kMostBits)
    fail("it cannot quantise to the type {}", type.name);
  return type;
}

Operands quantize_linear(Call& call) {
  const ElementType& type = type_to_quantize_to(call);
  const DType precision = call.dtype("precision", ops::to_float(call[1]).dtype());
  if (!is_float(precision)) fail("it cannot divide in {}", precision);
  const auto formula = [&](Value x, Value scale, Value zero) {
    return nearest_codes(call.builder(), ops::cast(x, precision) / ops::cast(scale, precision),
                         zero, type);
  };
  return {{by_granularity(call, call[0], call[1], zero_in(call, 2, type), formula),
           type.is_narrow() ? &type : nullptr}};
}

Operands dequantize_linear(Call& call) {
  const Value zeros = zero_in(call, 2, type_of_codes(call, 0, 32));
  const Value scales = scale_in(call, 1);
  const DType dtype = call.dtype("output_dtype", call[1].dtype());
  if (!is_float(dtype)) fail("it cannot dequantise to {}", dtype);
  const auto formula = [&](Value codes, Value scale, Value zero) {
    return ops::cast(centered(call.builder(), codes, zero) * scale, dtype);
  };
  return {by_granularity(call, call.codes(0), scales, zeros, formula)};
}

Operands dynamic_quantize_linear(Call& call) {
  const auto [codes, scale, zero] = quantized_by_range(call.builder(), call[0]);
  return {codes, scale, zero};
}

}  // namespace

Operators quantizing_operators() {
  return {
      {"QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate"},
      {"DequantizeLinear", dequantize_linear, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"com.microsoft.QuantizeLinear", quantize_linear, "axis"},
      {"com.microsoft.DequantizeLinear", dequantize_linear, "axis"},
  };
}

}  // namespace tilestitch::onnx
