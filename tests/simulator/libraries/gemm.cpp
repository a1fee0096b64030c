#include "libraries/gemm.h"

#include "device/memory.h"

namespace simulator {
namespace {

/// Calls visit(element, position) for one matrix of the batch, with positions as op() has them.
template <class T, class Visit>
void for_each_element(const Matrix& matrix, i64 batch, const Gpu& gpu, Visit visit) {
  for (i64 column = 0; column < matrix.columns && matrix.rows > 0; ++column) {
    const i64 start = batch * matrix.batch_stride + column * matrix.leading;
    auto* elements = reinterpret_cast<T*>(
        bytes_at(matrix.address + start * sizeof(T), matrix.rows * sizeof(T), &gpu));
    for (i64 row = 0; row < matrix.rows; ++row) {
      visit(elements[row],
            matrix.is_transposed ? row * matrix.columns + column : column * matrix.rows + row);
    }
  }
}

template <class T>
auto gather(const Matrix& matrix, i64 batch, const Gpu& gpu, bool to_tf32 = false) {
  std::vector<decltype(widen(T{}))> values(matrix.rows * matrix.columns);
  for_each_element<T>(matrix, batch, gpu, [&](T element, i64 position) {
    const auto value = widen(element);
    values[position] = to_tf32 && std::isfinite(value) ? round_to_format(value, 10, -126) : value;
  });
  return values;
}

template <class In, class Out>
void multiply(const Gemm& gemm, i64 batch, const Gpu& gpu) {
  using Value = decltype(widen(In{}));
  const i64 height = gemm.d.rows;
  const i64 depth = gemm.a.width();
  const auto a = gather<In>(gemm.a, batch, gpu, gemm.uses_tf32);
  const auto b = gather<In>(gemm.b, batch, gpu, gemm.uses_tf32);
  std::vector<Value> sums(height * gemm.d.columns);
  for (i64 column = 0; column < gemm.d.columns; ++column) {
    for (i64 k = 0; k < depth; ++k) {
      const Value factor = b[column * depth + k];
      for (i64 row = 0; row < height; ++row)
        sums[column * height + row] += a[k * height + row] * factor;
    }
  }
  const auto c = gemm.beta == 0 ? std::vector<Value>(sums.size()) : gather<Out>(gemm.c, batch, gpu);
  const auto bias = gemm.bias == 0
                        ? std::vector<Value>(height)
                        : gather<Out>({gemm.d.type, height, 1, height, 1, 0, gemm.bias}, 0, gpu);
  for_each_element<Out>(gemm.d, batch, gpu, [&](Out& element, i64 i) {
    element = narrow<Out>(Value(gemm.alpha) * sums[i] + Value(gemm.beta) * c[i] + bias[i % height]);
  });
}

auto multiplier_for(cudaDataType in, cudaDataType out) {
  switch (in) {
    case CUDA_R_16F: return in == out ? multiply<F16, F16> : multiply<F16, f32>;
    case CUDA_R_16BF: return in == out ? multiply<BF16, BF16> : multiply<BF16, f32>;
    case CUDA_R_32F: return multiply<f32, f32>;
    default: return multiply<f64, f64>;
  }
}

}  // namespace

size_t size_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F:
    case CUDA_R_16BF: return 2;
    case CUDA_R_32F: return 4;
    case CUDA_R_64F: return 8;
    default: return 0;
  }
}

double run_gemm(const Gemm& gemm, const Gpu& gpu) {
  for (i64 batch = 0; batch < gemm.d.batches; ++batch)
    multiplier_for(gemm.a.type, gemm.d.type)(gemm, batch, gpu);
  // About what a good kernel takes on the simulated clock, so that either may win a tuning.
  const double products =
      double(gemm.d.batches) * double(gemm.d.rows * gemm.d.columns * gemm.a.width());
  return 3000 +
         products / (kMultiprocessors * (size_of(gemm.a.type) == 2 || gemm.uses_tf32 ? 256 : 16));
}

}  // namespace simulator
