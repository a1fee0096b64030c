// Copying matrices into the order that vectors read them in.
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
  /// The same elements, to be moved and not decoded.
  TS_INLINE Matrix<Stored<T>> as_stored() const {
    return {reinterpret_cast<const Stored<T>*>(data), row_stride, column_stride};
  }
};

/// Two 16-bit numbers in each lane, the first in its low half.
TS_INLINE Vec<u32> paired(Vec<u16> first, Vec<u16> second) {
  return convert<u32>(first) | convert<u32>(second) << 16;
}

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

/// The same for a part of a square. Its rows are padded with zeros to a vector.
template <class S, class T>
__attribute__((noinline)) static void transpose_part(const S* from, i64 from_stride, i64 rows,
                                                     i64 columns, T* to, i64 to_stride) {
  Vec<Stored<S>> square[kLanes] = {};
  Vec<T> turned[kLanes];
  for (i64 column = 0; column < columns; ++column) {
    square[column] = load_bits(reinterpret_cast<const Stored<S>*>(from + column * from_stride),
                               first_lanes(rows));
  }
  transpose_square(reinterpret_cast<const S*>(square), kLanes, reinterpret_cast<T*>(turned),
                   kLanes);
  for (i64 row = 0; row < rows; ++row) store(to + row * to_stride, turned[row]);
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

/// For at most a vector of columns, each of them contiguous. The last square may overlap another.
template <class S, class T>
TS_INLINE void pack_columns(const S* from, i64 stride, i64 rows, i64 columns, T* to, i64 width) {
  for (i64 row = 0; row < rows; row += kLanes) {
    if (columns == kLanes && rows >= kLanes) {
      const i64 top = index::min(row, rows - kLanes);
      transpose_square(from + top, stride, to + top * width, width);
    } else {
      transpose_part(from + row, stride, index::min(rows - row, i64{kLanes}), columns,
                     to + row * width, width);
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
    if (count <= 0) {
      for (i64 row = 0; row < rows; ++row) store(to + row * width + column, splat<T>(0));
    } else if (count == kLanes && from.column_stride == 0) {
      for (i64 row = 0; row < rows; ++row)
        store(to + row * width + column, load_one(from.at(row, 0)));
    } else if (from.row_stride == 1) {
      pack_columns(from.at(0, column), from.column_stride, rows, count, to + column, width);
    } else {
      pack_elements(from.from(0, column), rows, count, to + column, width);
    }
  }
}

template <class S, class T>
TS_INLINE void pack(Matrix<S> from, i64 rows, i64 columns, T* to, i64 width) {
  pack(from, rows, columns, to, width, width);
}

}  // namespace ts
