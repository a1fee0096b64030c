// Products of matrices.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

Operands matmul(Call& call) { return {matrix_product(call.builder(), call[0], call[1])}; }

Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Operands gemm(Call& call) {
  const auto factor = [&](int input, const char* is_transposed) {
    expect_rank(call[input], 1);
    const Value wide = ops::widen(call[input]);
    return call.flag(is_transposed) && wide.rank() > 1 ? ops::transpose(wide, -2, -1) : wide;
  };
  expect_rank(call[1], 2, 2);
  Value result = scaled(matrix_product(call.builder(), factor(0, "transA"), factor(1, "transB")),
                        call.real("alpha", 1));
  if (const double beta = call.real("beta", 1); call.has(2) && beta != 0) {
    const std::vector<Value> both = call.builder().reconciled({result, ops::widen(call[2])});
    result = both[0] + scaled(both[1], beta);
  }
  return {ops::cast(result, call[0].dtype())};
}

}  // namespace

Operators product_operators() {
  return {
      {"MatMul", matmul},
      {"Gemm", gemm, "alpha beta transA transB"},
  };
}

}  // namespace tilestitch::onnx
