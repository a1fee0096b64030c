// The product that cublasLtMatmul stands for: D = alpha op(A) op(B) + beta C + bias.
#pragma once

#include <library_types.h>

#include "device/machine.h"

namespace simulator {

/// Column-major. All distances are in elements.
struct Matrix {
  cudaDataType type;
  i64 rows;
  i64 columns;
  i64 leading;
  i32 batches = 1;
  i64 batch_stride = 0;
  u64 address = 0;
  bool is_transposed = false;

  i64 height() const { return is_transposed ? columns : rows; }
  i64 width() const { return is_transposed ? rows : columns; }
};

struct Gemm {
  Matrix a, b, c, d;
  f64 alpha = 1;
  f64 beta = 0;
  u64 bias = 0;  ///< One element for each row of D, or null.
  bool uses_tf32 = false;
};

/// 0 for a type that is not simulated.
size_t size_of(cudaDataType type);

/// Returns the simulated nanoseconds.
double run_gemm(const Gemm& gemm, const Gpu& gpu);

}  // namespace simulator
