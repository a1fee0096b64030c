// A product of few rows whose operands are both contiguous along the depth, as a linear layer's
// are. Vectors run along the depth, so the right operand is read where it lies and is never
// transposed.
#pragma once

#include "kernels/cpu/matmul.h"

namespace ts {

constexpr int kDotColumns = 4;

/// The totals of the four vectors, in the first four lanes.
template <class V>
TS_INLINE V totals_of(V (&sums)[kDotColumns]) {
  swap_corners<1>(sums[0], sums[1], LaneSequence{});
  swap_corners<1>(sums[2], sums[3], LaneSequence{});
  V low = sums[0] + sums[1], high = sums[2] + sums[3];
  swap_corners<2>(low, high, LaneSequence{});
  V totals = low + high;
  if constexpr (kLanes > 4) totals += exchange_lanes<4 % kLanes>(totals, LaneSequence{});
  if constexpr (kLanes > 8) totals += exchange_lanes<8 % kLanes>(totals, LaneSequence{});
  static_assert(kLanes >= kDotColumns && kLanes <= 16);
  return totals;
}

/// One register tile. Where the product has fewer rows or columns, its last one is repeated.
template <int Rows, int Tail, class A, class B, class T>
TS_INLINE void multiply_dots(const Product<A, B>& product, i64 top, i64 left, T* to, i64 width) {
  const auto row = [&](int i) TS_LAMBDA { return index::min(top + i, product.rows - 1); };
  const auto column = [&](int j) TS_LAMBDA { return index::min(left + j, product.columns - 1); };
  Vec<T> sums[Rows][kDotColumns] = {};
  for_vectors<Tail>(0, product.depth, [&](i64 k, auto lanes) TS_LAMBDA {
    Vec<T> across[kDotColumns];
#pragma unroll
    for (int j = 0; j < kDotColumns; ++j) {
      const B* place = product.b.at(k, column(j));
      __builtin_prefetch(place + kDotColumns * product.b.column_stride);
      across[j] = load(place, lanes);
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> down = load(product.a.at(row(i), k), lanes);
#pragma unroll
      for (int j = 0; j < kDotColumns; ++j) sums[i][j] = down * across[j] + sums[i][j];
    }
  });
#pragma unroll
  for (int i = 0; i < Rows; ++i)
    store(to + i * width, totals_of(sums[i]), FirstLanes<kDotColumns>{});
}

/// Computes block number `task`. `sums` has room for its rows, rounded up to whole register tiles.
template <int Rows, int Tail, class A, class B, class T, class Epilogue>
TS_INLINE void dots(const Product<A, B>& product, Blocks blocks, i64 task, T* sums,
                    Epilogue epilogue) {
  const i64 blocks_across = index::ceil_div(product.columns, blocks.columns);
  const i64 top = task / blocks_across * blocks.rows;
  const i64 left = task % blocks_across * blocks.columns;
  const i64 bottom = index::min(top + blocks.rows, product.rows);
  const i64 right = index::min(left + blocks.columns, product.columns);
  for (i64 column = left; column < right; column += kDotColumns) {
    for (i64 row = top; row < bottom; row += Rows) {
      T* const place = sums + (row - top) * blocks.columns + (column - left);
      multiply_dots<Rows, Tail>(product, row, column, place, blocks.columns);
    }
  }
  epilogue(Tile<T>{sums, blocks.columns, top, bottom, left, right});
}

}  // namespace ts
