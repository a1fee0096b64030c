// ONNX Runtime's operators for weights of a few bits, with a scale for each block.
#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/quantized/codes.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

std::int64_t bits_of_codes(const Call& call) {
  const std::int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("its codes must have 2, 4 or 8 bits, not {}", bits);
  return bits;
}

/// The codes of this shape that an input holds. Each row starts with a new byte.
Value packed_rows(Call& call, int input, const Shape& shape) {
  if (call[input].dtype() != DType::u8)
    fail("its input {} must be u8, not {}", input, call[input].type());
  const std::int64_t bits = bits_of_codes(call);
  Shape bytes = shape;
  bytes.back() = ceil_div(shape.back() * bits, 8);
  const Value codes = ops::fields_of(call.builder().reshape(call[input], bytes), bits);
  return ops::slice(codes, -1, 0, shape.back());
}

/// Without an input, the zero point is the middle of the codes' range.
Value packed_zeros(Call& call, int input, const Shape& shape) {
  if (call.has(input)) return packed_rows(call, input, shape);
  return ops::literal(call.graph(), std::int64_t{1} << (bits_of_codes(call) - 1), DType::u8);
}

/// `accuracy_level` only allows rougher arithmetic, and we compute in f32.
Operands matmul_of_blocks(Call& call) {
  Builder& builder = call.builder();
  if (call.flag("weight_prepacked")) fail("its weights were packed for another runtime's GPU");
  const std::int64_t depth = positive_attribute(call, "K");
  const std::int64_t length = positive_attribute(call, "block_size");
  const Shape grid{positive_attribute(call, "N"), ceil_div(depth, length)};
  const Shape whole{grid[0], grid[1] * length};
  const Value zeros = call.has(3) && is_float(call[3].dtype()) ? builder.reshape(call[3], grid)
                                                               : packed_zeros(call, 3, grid);
  const Value weights = Blocks(builder, whole, 1, length)
                            .dequantized(packed_rows(call, 1, whole),
                                         builder.reshape(scale_in(call, 2), grid), zeros);
  Value result = matrix_product(builder, scale_in(call, 0),
                                ops::transpose(ops::slice(weights, 1, 0, depth), 0, 1));
  if (call.has(5)) result = result + builder.with_shape(scale_in(call, 5), {grid[0]});
  return {ops::cast(result, call[0].dtype())};
}

Value table_of_blocks(Call& call) {
  const ElementType& type = type_of_codes(call, 0, 8);
  Value codes = call.codes(0);
  const Value scales = scale_in(call, 2);
  expect_rank(scales, std::max<std::int64_t>(codes.rank(), 1), codes.rank());
  Shape shape = codes.shape();
  if (!type.is_narrow()) {
    shape.back() = shape.back() * (8 / bits_of_codes(call));
    codes = packed_rows(call, 0, shape);
  }
  return Blocks(call.builder(), shape, call.axis("quantize_axis", codes.rank(), 1),
                positive_attribute(call, "block_size", 128))
      .dequantized(
          codes, scales,
          type.is_narrow() ? zero_in(call, 3, type) : packed_zeros(call, 3, scales.shape()));
}

/// Passes decode only what is gathered. An index that is out of range gives zeros.
Operands gather_of_blocks(Call& call) {
  const Value table = table_of_blocks(call);
  const std::int64_t axis = call.axis("gather_axis", table.rank(), 0);
  const Value indices = integer_input(call, 1);
  const Value extent = ops::size_value(call.graph(), table.size(axis));
  const Value nearest = ops::clamp(indices, -extent, extent - ops::like(extent, 1.0));
  const Shape down = concatenated(indices.shape(), Shape(table.rank() - axis - 1, 1));
  const Value taken = ops::where(ops::reshape(ops::equal(nearest, indices), down),
                                 ops::take_along(table, axis, nearest), ops::like(table, 0.0));
  return {ops::cast(taken, call[2].dtype())};
}

}  // namespace

Operators block_weight_operators() {
  return {
      {"com.microsoft.MatMulNBits", matmul_of_blocks,
       "K N bits block_size accuracy_level weight_prepacked"},
      {"com.microsoft.GatherBlockQuantized", gather_of_blocks,
       "bits block_size gather_axis quantize_axis"},
  };
}

}  // namespace tilestitch::onnx
