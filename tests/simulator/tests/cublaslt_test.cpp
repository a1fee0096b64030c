#include <cublasLt.h>

#include "device/numbers.h"
#include "tests/support.h"

namespace simulator::test {
namespace {

/// Two products of a transposed 3 x 2 matrix, padded to 4 rows, with one 3 x 1 matrix, plus a bias.
template <class T>
class Product {
 public:
  Product(cudaDataType type, cublasComputeType_t compute) {
    cublasLtCreate(&library_);
    cublasLtMatmulDescCreate(&description_, compute, sizeof(T) == 8 ? CUDA_R_64F : CUDA_R_32F);
    describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, values({10, 20}));
    a_ = layout(type, 3, 2, 4, 8);
    b_ = layout(type, 3, 1, 3, 0);
    d_ = layout(type, 2, 1, 2, 2);
  }

  static CUdeviceptr values(const std::vector<f64>& numbers) {
    return upload(tabulate(int(numbers.size()), [&](int i) { return narrow<T>(numbers[i]); }));
  }

  template <class Value>
  cublasStatus_t describe(cublasLtMatmulDescAttributes_t attribute, Value value) {
    return cublasLtMatmulDescSetAttribute(description_, attribute, &value, sizeof(value));
  }

  cublasStatus_t multiply(CUdeviceptr b, CUdeviceptr d) {
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(library_, description_, a_, b_, d_,
                                                                 d_, preference, 1, &best, &found);
    if (found == 0) return status;
    const decltype(widen(T{})) alpha = 2;
    const decltype(widen(T{})) beta = 0;
    const auto pointer = [](CUdeviceptr address) { return std::bit_cast<void*>(address); };
    const CUdeviceptr a = values({1, 2, 3, 99, 4, 5, 6, 99, 1, 0, 0, 99, 0, 0, 1});
    return cublasLtMatmul(library_, description_, &alpha, pointer(a), a_, pointer(b), b_, &beta,
                          pointer(d), d_, pointer(d), d_, &best.algo, nullptr, 0, nullptr);
  }

  std::vector<f64> result(const std::vector<f64>& b) {
    const CUdeviceptr d = allocate(4 * sizeof(T));
    CHECK(multiply(values(b), d) == CUBLAS_STATUS_SUCCESS);
    const std::vector<T> stored = download<T>(d, 4);
    return tabulate(4, [&](int i) { return f64{widen(stored[i])}; });
  }

 private:
  static cublasLtMatrixLayout_t layout(cudaDataType type, int rows, int columns, int leading,
                                       i64 stride) {
    const i32 batches = 2;
    cublasLtMatrixLayout_t made = nullptr;
    cublasLtMatrixLayoutCreate(&made, type, rows, columns, leading);
    cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, 4);
    cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, 8);
    return made;
  }

  cublasLtHandle_t library_ = nullptr;
  cublasLtMatmulDesc_t description_ = nullptr;
  cublasLtMatrixLayout_t a_, b_, d_;
};

}  // namespace

TEST_CASE_METHOD(OnGpu, "cuBLASLt multiplies column-major batches of each type") {
  const std::vector<f64> expected = {38, 84, 12, 26};
  CHECK(Product<F16>(CUDA_R_16F, CUBLAS_COMPUTE_32F).result({1, 2, 3}) == expected);
  CHECK(Product<BF16>(CUDA_R_16BF, CUBLAS_COMPUTE_32F).result({1, 2, 3}) == expected);
  CHECK(Product<f64>(CUDA_R_64F, CUBLAS_COMPUTE_64F).result({1, 2, 3}) == expected);
  CHECK(Product<f32>(CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32).result({1.0001, 2, 3}) == expected);
  CHECK(Product<f32>(CUDA_R_32F, CUBLAS_COMPUTE_32F).result({1.0001, 2, 3}) != expected);
}

TEST_CASE_METHOD(OnGpu, "cuBLASLt checks bounds, alignment, shapes and types") {
  Product<f32> product(CUDA_R_32F, CUBLAS_COMPUTE_32F);
  const CUdeviceptr b = allocate(16);
  CHECK(product.multiply(b, allocate(12)) == CUBLAS_STATUS_SUCCESS);
  check_violation(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "cublasLtMatmul: out of bounds");
  CHECK(product.multiply(b + 4, allocate(16)) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(product.describe(CUBLASLT_MATMUL_DESC_TRANSA, i64{0}) == CUBLAS_STATUS_INVALID_VALUE);
  product.describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  CHECK(product.multiply(b, allocate(16)) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(Product<f64>(CUDA_R_64F, CUBLAS_COMPUTE_32F).multiply(b, b) == CUBLAS_STATUS_NOT_SUPPORTED);
}

}  // namespace simulator::test
