// The left operand of a product: strided, or the windows of a convolution where they lie.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

/// Contiguous rows that may start anywhere.
template <class T>
struct ScatteredRows {
  const T* data;
  const i64* offsets;

  TS_INLINE const T* at(i64 row, i64 column) const { return data + offsets[row] + column; }
  TS_INLINE ScatteredRows from(i64 row, i64 column) const { return {data + column, offsets + row}; }
};

/// Each row is some contiguous runs of equal length. The two functions add up to a run's offset.
template <class RowOffset, class RunOffset>
struct Windows {
  i64 run_length;
  RowOffset row_offset;
  RunOffset run_offset;

  /// Calls body(done, offset, count) for the contiguous pieces of `depth` elements from `k` on.
  template <class Body>
  TS_INLINE void for_pieces(i64 k, i64 depth, Body body) const {
    i64 run = k / run_length;
    i64 within = k % run_length;
    for (i64 done = 0; done < depth; ++run, within = 0) {
      const i64 count = index::min(depth - done, run_length - within);
      body(done, run_offset(run) + within, count);
      done += count;
    }
  }
};

template <class RowOffset, class RunOffset>
Windows(i64, RowOffset, RunOffset) -> Windows<RowOffset, RunOffset>;

/// For a left operand that its strides describe.
struct NoWindows {};

/// Scratch memory for the left operand. Only what the product needs is there.
template <class T>
struct LeftScratch {
  T* copy;
  i64 stride;    ///< Of the copy's rows.
  i64* offsets;  ///< Of the rows of windows.
};

/// What a task reads of the left operand. The engine takes elements of the type `T`, so a copy may
/// widen.
template <class A, class T, class Spacing, bool Packs>
class LeftBlock {
 public:
  TS_INLINE LeftBlock(Matrix<A> a, Spacing windows, i64 first_row, i64 rows, LeftScratch<T> scratch)
      : whole_(a.from(first_row, 0)), windows_(windows), rows_(rows), scratch_(scratch) {
    if constexpr (kHasWindows) {
      for (i64 row = 0; row < rows; ++row)
        scratch.offsets[row] = windows.row_offset(first_row + row);
    }
  }

  TS_INLINE void move_to(i64 k, i64 depth) {
    k_ = k;
    const Matrix<A> from = whole_.from(0, k);
    if constexpr (Packs) {
      const i64 padded = index::ceil_div(depth, kLanes) * kLanes;
      if constexpr (__is_same(A, T)) {
        pack(from.as_stored(), rows_, depth, reinterpret_cast<Stored<T>*>(scratch_.copy),
             scratch_.stride, padded);
      } else {
        pack(from, rows_, depth, scratch_.copy, scratch_.stride, padded);
      }
      slab_ = {scratch_.copy, scratch_.stride, 1};
    } else {
      slab_ = from;
    }
  }

  /// Calls body(matrix, done, count) for the pieces of the slab, from that row on.
  template <class Body>
  TS_INLINE void for_pieces(i64 row, i64 depth, Body body) const {
    if constexpr (kHasWindows) {
      windows_.for_pieces(k_, depth, [&](i64 done, i64 offset, i64 count) TS_LAMBDA {
        body(ScatteredRows<A>{whole_.data + offset, scratch_.offsets + row}, done, count);
      });
    } else {
      body(slab_.from(row, 0), 0, depth);
    }
  }

 private:
  static constexpr bool kHasWindows = !__is_same(Spacing, NoWindows);
  static_assert(!(kHasWindows && Packs), "windows are read where they lie");

  Matrix<A> whole_;
  Matrix<T> slab_{};
  Spacing windows_;
  i64 rows_;
  i64 k_ = 0;
  LeftScratch<T> scratch_;
};

}  // namespace ts
