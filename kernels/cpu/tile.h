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

template <class S, class T>
__attribute__((noinline)) static void transpose_square(const S* from, i64 from_stride, T* to,
                                                       i64 to_stride) {
  Vec<T> rows[kLanes];
#pragma unroll
  for (int row = 0; row < kLanes; ++row) rows[row] = load(from + row * from_stride);
  transpose<kLanes / 2>(rows);
#pragma unroll
  for (int row = 0; row < kLanes; ++row) store(to + row * to_stride, rows[row]);
}

template <class S, class T>
__attribute__((noinline)) static void pack_elements(Matrix<S> from, i64 rows, i64 columns, T* to,
                                                    i64 to_stride) {
  for (i64 row = 0; row < rows; ++row) {
    store(to + row * to_stride, splat<T>(0));
    for (i64 column = 0; column < columns; ++column) {
      to[row * to_stride + column] = load_one(from.at(row, column))[0];
    }
  }
}

template <class S, class T>
TS_INLINE void pack_rows(Matrix<S> from, i64 rows, i64 columns, T* to, i64 width, i64 padded) {
  if (columns == padded) {
    for (i64 row = 0; row < rows; ++row) {
#pragma unroll 4
      for (i64 column = 0; column < padded; column += kLanes) {
        store(to + row * width + column, load(from.at(row, column)));
      }
    }
    return;
  }
  for (i64 row = 0; row < rows; ++row) {
    for (i64 column = 0; column < padded; column += kLanes) {
      store(to + row * width + column, load(from.at(row, column), first_lanes(columns - column)));
    }
  }
}

/// Copies a matrix of any strides into rows `width` apart, and pads them with zeros up to `padded`.
/// It widens 16-bit floats.
template <class S, class T>
TS_INLINE void pack(Matrix<S> from, i64 rows, i64 columns, T* to, i64 width, i64 padded) {
  if (from.column_stride == 1) return pack_rows(from, rows, columns, to, width, padded);
  for (i64 column = 0; column < padded; column += kLanes) {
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

template <class S, class T>
TS_INLINE void pack(Matrix<S> from, i64 rows, i64 columns, T* to, i64 width) {
  pack(from, rows, columns, to, width, width);
}

/// Copies a block whose columns are contiguous into rows of `width` elements.
template <class T>
TS_INLINE const T* transposed(const T* from, i64 column_stride, i64 rows, i64 columns, char* to,
                              i64 width) {
  const Matrix<Stored<T>> block{reinterpret_cast<const Stored<T>*>(from), 1, column_stride};
  pack(block, rows, columns, reinterpret_cast<Stored<T>*>(to), width,
       index::ceil_div(columns, kLanes) * kLanes);
  return reinterpret_cast<const T*>(to);
}

// --- The register tile ---

/// Walks over the memory that will be needed next, a little with each step of a product, so that
/// it arrives from DRAM while the arithmetic goes on. The memory is runs of bytes, evenly spaced.
template <int Lines>
struct Prefetcher {
  const char* run;
  i64 run_bytes;
  i64 run_stride;
  i64 pace;  ///< Bytes from one prefetch to the next.
  i64 position = 0;

  TS_INLINE void step() {
#pragma unroll
    for (int line = 0; line < Lines; ++line) {
      __builtin_prefetch(run + position, 0, 2);
      position += pace;
      if (run_stride != 0 && position >= run_bytes) [[unlikely]] {
        position -= run_bytes;
        run += run_stride;
      }
    }
  }
};

/// The shape of the register tile. `Remainders` has bit n set if n rows can be left over. A step
/// goes `Unroll` into the depth, and if that is `Ragged`, some of it may be left over too.
template <int Rows, int Vectors, int Remainders, int Unroll, bool Ragged>
struct Registers {
  static constexpr int kRows = Rows;
  static constexpr int kVectors = Vectors;
  static constexpr int kRemainders = Remainders;
  static constexpr int kUnroll = Unroll;
  static constexpr bool kRagged = Ragged;
  static constexpr i64 kWidth = Vectors * i64{kLanes};
};

/// The right operand of a register tile. It may span panels, each `Vectors` wide.
template <class T, int Vectors>
struct Strip {
  const T* data;
  i64 row_stride;
  i64 panel_stride = 0;

  TS_INLINE Vec<T> at(i64 k, int v) const {
    return load(data + v / Vectors * panel_stride + k * row_stride + v % Vectors * i64{kLanes});
  }
};

/// c = a b, or c += a b, for the first `Rows` and `Vectors` of a register tile. c is dense.
template <class Shape, int Rows, int Vectors, class T, class B, class Ahead>
TS_INLINE void multiply_tile(Matrix<T> a, B b, i64 depth, T* c, bool accumulate, Ahead& ahead) {
  Vec<T> sums[Rows * Vectors] = {};
  const auto place = [&](int i) TS_LAMBDA {
    return c + i / Vectors * Shape::kWidth + i % Vectors * kLanes;
  };
  if (accumulate) {
#pragma unroll
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = load(place(i));
  }
  const auto add_products = [&](i64 k) TS_LAMBDA {
    Vec<T> across[Vectors];
#pragma unroll
    for (int v = 0; v < Vectors; ++v) across[v] = b.at(k, v);
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const T down = *a.at(row, k);
#pragma unroll
      for (int v = 0; v < Vectors; ++v) sums[row * Vectors + v] += down * across[v];
    }
  };
  i64 k = 0;
  // The partial tiles are too few to be worth the time that unrolling takes to compile.
  constexpr bool kIsFull = Rows == Shape::kRows && Vectors == Shape::kVectors;
  if constexpr (kIsFull) {
    for (; k + Shape::kUnroll <= depth; k += Shape::kUnroll) {
      ahead.step();
#pragma unroll
      for (int u = 0; u < Shape::kUnroll; ++u) add_products(k + u);
    }
  }
  if constexpr (!kIsFull || Shape::kRagged) {
    for (; k < depth; ++k) add_products(k);
  }
#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i) store(place(i), sums[i]);
}

/// The same for any number of rows up to those of the register tile, largest pieces first.
template <class Shape, int Vectors = Shape::kVectors, int Rows = Shape::kRows, class T, class B,
          class Ahead>
TS_INLINE void multiply_rows(i64 rows, Matrix<T> a, B b, i64 depth, T* c, bool accumulate,
                             Ahead& ahead) {
  if constexpr (Rows == Shape::kRows || (Shape::kRemainders >> Rows & 1) != 0) {
    if (rows >= Rows) {
      multiply_tile<Shape, Rows, Vectors>(a, b, depth, c, accumulate, ahead);
      rows -= Rows;
      a = a.from(Rows, 0);
      c += Rows * Shape::kWidth;
    }
  }
  if constexpr (Rows > 1)
    multiply_rows<Shape, Vectors, Rows - 1>(rows, a, b, depth, c, accumulate, ahead);
}

}  // namespace ts
