// The cache-tiled matrix product. The left operand is read where it lies. The right one is read in
// panels as wide as the register tile, packed here or, for frozen weights, beforehand.
#pragma once

#include "kernels/cpu/tile.h"

namespace ts {

template <class T>
struct Product {
  Matrix<T> a;
  Matrix<T> b;
  i64 rows;
  i64 columns;
  i64 depth;
};

/// A task computes one block of the result, a slab of the depth at a time.
struct Blocks {
  i64 rows;
  i64 columns;
  i64 depth;
};

/// The panels of b. If `PackedWidth` is not 0, b is already laid out in panels of that width.
template <class T, i64 Width, i64 PackedWidth>
struct Panels {
  static constexpr i64 kStride = PackedWidth != 0 ? PackedWidth : Width;
  static constexpr i64 kBytes = sizeof(T);

  const Product<T>& product;
  T* buffer;

  TS_INLINE const T* start(i64 k, i64 column) const {
    if constexpr (PackedWidth == 0) return product.b.at(k, column);
    return product.b.data + (column / kStride * product.depth + k) * kStride + column % kStride;
  }

  TS_INLINE const T* get(i64 k, i64 depth, i64 column, i64 columns) const {
    if constexpr (PackedWidth != 0) return start(k, column);
    pack(product.b.from(k, column), depth, columns, buffer, Width);
    return buffer;
  }

  /// Fetches a panel over the course of `tiles` register tiles.
  TS_INLINE Prefetcher prefetcher(i64 k, i64 depth, i64 column, i64 tiles) const {
    const auto* first = reinterpret_cast<const char*>(start(k, column));
    const i64 pace = index::min(index::ceil_div(Width * kBytes, tiles), i64{64});
    if (PackedWidth == Width) return {first, __LONG_LONG_MAX__, 0, pace};
    if (PackedWidth != 0) return {first, Width * kBytes, kStride * kBytes, pace};
    if (product.b.row_stride == 1) {
      return {first, depth * kBytes, product.b.column_stride * kBytes, pace};
    }
    return {first, Width * kBytes, product.b.row_stride * kBytes, pace};
  }
};

/// Computes block number `task`, and hands each finished tile to the epilogue while it is hot.
/// The scratch holds a block's partial sums, and then one panel.
template <class Shape, i64 PackedWidth, class T, class Epilogue>
TS_INLINE void matmul(const Product<T>& product, Blocks blocks, i64 task, T* scratch,
                      Epilogue epilogue) {
  constexpr i64 kWidth = Shape::kWidth;
  const i64 blocks_across = index::ceil_div(product.columns, blocks.columns);
  const i64 first_row = task / blocks_across * blocks.rows;
  const i64 first_column = task % blocks_across * blocks.columns;
  const i64 rows = index::min(blocks.rows, product.rows - first_row);
  const i64 last_column = index::min(first_column + blocks.columns, product.columns);
  const Panels<T, kWidth, PackedWidth> panels{product, scratch + blocks.rows * blocks.columns};

  i64 k = 0;
  do {  // Once even for an empty depth, which gives zeros.
    const i64 depth = index::min(blocks.depth, product.depth - k);
    const bool finishes = k + depth == product.depth;
    for (i64 column = first_column; column < last_column; column += kWidth) {
      const i64 columns = index::min(kWidth, last_column - column);
      const T* panel = panels.get(k, depth, column, columns);

      // After a block's last panel comes the next block, which this thread will most likely take.
      i64 next_k = k;
      i64 next_column = column + columns;
      if (next_column == last_column) {
        next_k = finishes ? 0 : k + depth;
        next_column = finishes ? last_column % product.columns : first_column;
      }
      Prefetcher ahead =
          panels.prefetcher(next_k, depth, next_column, index::ceil_div(rows, Shape::kRows));

      for (i64 row = 0; row < rows; row += Shape::kRows) {
        const i64 height = index::min(i64{Shape::kRows}, rows - row);
        const i64 top = first_row + row;
        T* sums = product.depth <= blocks.depth
                      ? scratch
                      : scratch + (column - first_column) * blocks.rows + row * kWidth;
        multiply_rows<Shape>(height, product.a.from(top, k), panel, panels.kStride, depth, sums,
                             k > 0, ahead);
        if (finishes) epilogue(Tile<T>{sums, kWidth, top, top + height, column, column + columns});
      }
    }
    k += depth;
  } while (k < product.depth);
}

}  // namespace ts
