// The products of attention and of its backward pass. Each warp owns some rows of a block's scores,
// and all of their columns, so the scores never leave its registers.
#pragma once

#include "kernels/cuda/tensor_cores.h"

namespace ts {

constexpr int padded_width(int width) {
  return width <= 16 ? 16 : 2 * padded_width((width + 1) / 2);
}

/// In f32 each product is three of TF32.
template <class T, int Rows>
struct WarpRows {
  static constexpr int kDown = Rows / 16;
  /// A lane's part of the rows.
  template <int Columns>
  using Part = Sums[kDown][(Columns + 15) / 16];

  /// Within the block.
  TS_INLINE static int row_of(int i, int e) { return first_row() + 16 * i + Sums::row_of(e); }
  TS_INLINE static int column_of(int j, int e) { return 16 * j + Sums::column_of(e); }
  /// Which of the lane's 2 * kDown rows an element is in.
  TS_INLINE static int own_row_of(int i, int e) { return 2 * i + Sums::half_of(e); }

  /// Calls visit(i, j, e) for each element part[i][j].at[e].
  template <int Columns, class Visit>
  TS_INLINE static void each_element(Visit visit) {
    constexpr int kAcross = (Columns + 15) / 16;
#pragma unroll
    for (int n = 0; n < kDown * kAcross * 8; ++n) visit(n / 8 / kAcross, n / 8 % kAcross, n % 8);
  }

  /// Adds the products of the warp's lines of `rows` with all lines of `columns`.
  template <int Depth, int Across, class Left, class Right>
  TS_INLINE static void multiply(Sums (&scores)[kDown][Across], Left rows, Right columns) {
#pragma unroll
    for (int depth = 0; depth < Depth; depth += kStep<T>) {
      Operand left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        left[i] = Operand::of(load_fragment<Side::left, true>(rows, first_row(), 16 * i, depth));
      }
#pragma unroll
      for (int j = 0; j < Across; ++j) {
        const auto right = Operand::of(load_fragment<Side::right, true>(columns, 0, 16 * j, depth));
#pragma unroll
        for (int i = 0; i < kDown; ++i) scores[i][j].add_product(left[i], right);
      }
    }
  }

  /// Adds up `lines` with those weights, which are rounded to T.
  template <int Across, int Deep, class Right>
  TS_INLINE static void weigh(Sums (&sums)[kDown][Across], const Sums (&weights)[kDown][Deep],
                              Right lines) {
#pragma unroll
    for (int line = 0; line < 16 * Deep; line += kStep<T>) {
      Operand left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        left[i] = Operand::of(weights[i][line / 16].template as_factor<T>(line % 16 / 8));
      }
#pragma unroll
      for (int j = 0; j < Across; ++j) {
        const auto right =
            Operand::of(load_fragment<Side::right, false, true>(lines, 0, 16 * j, line));
#pragma unroll
        for (int i = 0; i < kDown; ++i) sums[i][j].add_to_long_sum(left[i], right);
      }
    }
  }

 private:
  using Operand = Factor<T, kIsSame<T, f32>>;

  TS_INLINE static int first_row() { return threadIdx.x / kWarp * Rows; }
};

}  // namespace ts
