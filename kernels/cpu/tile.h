// The pieces that matrix products and attention are built from: packing, and the register tile.
#pragma once

#include "kernels/cpu/loops.h"

namespace ts {

template <class T>
struct Matrix {
  const T* data;
  i64 row_stride;
  i64 column_stride;

  TS_INLINE const T* at(i64 row, i64 column) const {
    return data + row * row_stride + column * column_stride;
  }
  TS_INLINE Matrix from(i64 row, i64 column) const {
    return {at(row, column), row_stride, column_stride};
  }
  TS_INLINE Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// A finished block of a result, as an epilogue gets it. Its rows are padded to whole vectors.
template <class T>
struct Tile {
  const T* data;
  i64 stride;
  i64 first_row;
  i64 last_row;
  i64 first_column;
  i64 last_column;

  TS_INLINE Vec<T> at(i64 row, i64 column) const {
    return load(data + (row - first_row) * stride + (column - first_column));
  }
};

// --- Packing ---

template <int Distance, class V, int... Lane>
TS_INLINE void swap_corners(V& top, V& bottom, Sequence<int, Lane...> /*lanes*/) {
  const V upper =
      __builtin_shufflevector(top, bottom, (Lane & Distance ? kLanes + Lane - Distance : Lane)...);
  bottom =
      __builtin_shufflevector(top, bottom, (Lane & Distance ? kLanes + Lane : Lane + Distance)...);
  top = upper;
}

/// Transposes a square by swapping the corners of ever smaller squares within it.
template <int Distance, class V>
TS_INLINE void transpose(V (&rows)[kLanes]) {
#pragma unroll
  for (int row = 0; row < kLanes; ++row) {
    if ((row & Distance) == 0)
      swap_corners<Distance>(rows[row], rows[row | Distance], LaneSequence{});
  }
  if constexpr (Distance > 1) transpose<Distance / 2>(rows);
}

template <class T>
__attribute__((noinline)) static void transpose_square(const T* from, i64 from_stride, T* to,
                                                       i64 to_stride) {
  Vec<T> rows[kLanes];
#pragma unroll
  for (int row = 0; row < kLanes; ++row) rows[row] = load(from + row * from_stride);
  transpose<kLanes / 2>(rows);
#pragma unroll
  for (int row = 0; row < kLanes; ++row) store(to + row * to_stride, rows[row]);
}

template <class T>
__attribute__((noinline)) static void pack_elements(Matrix<T> from, i64 rows, i64 columns, T* to,
                                                    i64 to_stride) {
  for (i64 row = 0; row < rows; ++row) {
    store(to + row * to_stride, splat<T>(0));
    for (i64 column = 0; column < columns; ++column) {
      to[row * to_stride + column] = *from.at(row, column);
    }
  }
}

/// Copies a matrix of any strides into rows of `width` elements, padded with zeros.
template <class T>
TS_INLINE void pack(Matrix<T> from, i64 rows, i64 columns, T* to, i64 width) {
  if (from.column_stride == 1) {
    for (i64 row = 0; row < rows; ++row) {
      for (i64 column = 0; column < width; column += kLanes) {
        store(to + row * width + column, load(from.at(row, column), first_lanes(columns - column)));
      }
    }
    return;
  }
  for (i64 column = 0; column < width; column += kLanes) {
    const i64 count = index::min(columns - column, i64{kLanes});
    i64 row = 0;
    if (count == kLanes && from.column_stride == 0) {
      for (; row < rows; ++row) store(to + row * width + column, load_one(from.at(row, 0)));
    } else if (count == kLanes && from.row_stride == 1) {
      for (; row + kLanes <= rows; row += kLanes) {
        transpose_square(from.at(row, column), from.column_stride, to + row * width + column,
                         width);
      }
    }
    if (row < rows) {
      pack_elements(from.from(row, column), rows - row, count, to + row * width + column, width);
    }
  }
}

// --- The register tile ---

/// Walks over the memory that will be needed next, a little with each step of a product, so that
/// it arrives from DRAM while the arithmetic goes on. The memory is runs of bytes, evenly spaced.
struct Prefetcher {
  const char* run;
  i64 run_bytes;
  i64 run_stride;
  i64 bytes_per_step;
  i64 position = 0;

  TS_INLINE void step() {
    __builtin_prefetch(run + position, 0, 2);
    position += bytes_per_step;
    if (position >= run_bytes) [[unlikely]] {
      position -= run_bytes;
      run += run_stride;
    }
  }
};

struct NoPrefetcher {
  TS_INLINE void step() {}
};

/// The shape of the register tile. `Remainders` has bit n set if n rows can be left over.
template <int Rows, int Vectors, int Remainders>
struct Registers {
  static constexpr int kRows = Rows;
  static constexpr int kVectors = Vectors;
  static constexpr int kRemainders = Remainders;
  static constexpr i64 kWidth = Vectors * i64{kLanes};
};

/// c = a b, or c += a b. The rows of b are contiguous, and c is dense.
template <int Rows, int Vectors, class T, class Ahead>
TS_INLINE void multiply_tile(Matrix<T> a, const T* b, i64 b_stride, i64 depth, T* c,
                             bool accumulate, Ahead& ahead) {
  Vec<T> sums[Rows * Vectors] = {};
  if (accumulate) {
#pragma unroll
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = load(c + i * i64{kLanes});
  }
  for (i64 k = 0; k < depth; ++k) {
    ahead.step();
    Vec<T> across[Vectors];
#pragma unroll
    for (int v = 0; v < Vectors; ++v) across[v] = load(b + k * b_stride + v * i64{kLanes});
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const T down = *a.at(row, k);
#pragma unroll
      for (int v = 0; v < Vectors; ++v) sums[row * Vectors + v] += down * across[v];
    }
  }
#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i) store(c + i * i64{kLanes}, sums[i]);
}

/// The same for any number of rows up to those of the register tile, largest pieces first.
template <class Shape, int Rows = Shape::kRows, class T, class Ahead>
TS_INLINE void multiply_rows(i64 rows, Matrix<T> a, const T* b, i64 b_stride, i64 depth, T* c,
                             bool accumulate, Ahead& ahead) {
  if constexpr (Rows == Shape::kRows || (Shape::kRemainders >> Rows & 1) != 0) {
    if (rows >= Rows) {
      multiply_tile<Rows, Shape::kVectors>(a, b, b_stride, depth, c, accumulate, ahead);
      rows -= Rows;
      a = a.from(Rows, 0);
      c += Rows * Shape::kWidth;
    }
  }
  if constexpr (Rows > 1) {
    multiply_rows<Shape, Rows - 1>(rows, a, b, b_stride, depth, c, accumulate, ahead);
  }
}

}  // namespace ts
