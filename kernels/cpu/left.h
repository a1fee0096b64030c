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
};

/// Each row is some contiguous runs of equal length. The two functions add up to a run's offset. If
/// `Turns` is not 0, a row takes its elements from that many runs in turn. If `Ahead` is not 0, a
/// register tile of that many rows prefetches the runs of the next one.
template <i64 RunLength, i64 Turns, int Ahead, class RowOffset, class RunOffset>
struct Windows {
  static constexpr i64 kRunLength = RunLength;
  static constexpr i64 kTurns = Turns;
  static constexpr int kAhead = Ahead;

  RowOffset row_offset;
  RunOffset run_offset;

  /// Calls body(done, offset, count) for the contiguous pieces of `depth` elements from `k` on.
  template <class Body>
  TS_INLINE void for_pieces(i64 k, i64 depth, Body body) const {
    if constexpr (Turns != 0) {
      for (i64 run = 0; run < Turns; ++run) body(run, run_offset(run) + k / Turns, depth / Turns);
    } else {
      i64 run = k / RunLength;
      i64 within = k % RunLength;
      for (i64 done = 0; done < depth; ++run, within = 0) {
        const i64 count = index::min(depth - done, RunLength - within);
        body(done, run_offset(run) + within, count);
        done += count;
      }
    }
  }
};

template <i64 RunLength, i64 Turns, int Ahead, class RowOffset, class RunOffset>
TS_INLINE Windows<RunLength, Turns, Ahead, RowOffset, RunOffset> windows_at(RowOffset rows,
                                                                            RunOffset runs) {
  return {rows, runs};
}

/// Some rows of windows, from the element `k` on.
template <class T, class Spacing>
struct WindowRows {
  ScatteredRows<T> rows;
  const Spacing* windows;
  i64 k;

  TS_INLINE WindowRows from(i64 row, i64 column) const {
    return {{rows.data, rows.offsets + row}, windows, k + column};
  }

  TS_INLINE static void prefetch_next_tile(ScatteredRows<T> piece) {
    constexpr i64 kLine = 64 / sizeof(T);
#pragma unroll
    for (int row = Spacing::kAhead; row < 2 * Spacing::kAhead; ++row) {
#pragma unroll
      for (i64 at = 0; at < Spacing::kRunLength; at += kLine) __builtin_prefetch(piece.at(row, at));
      if (Spacing::kRunLength % kLine != 0)
        __builtin_prefetch(piece.at(row, Spacing::kRunLength - 1));
    }
  }

  /// Calls body(rows, strip, count) for each piece, with the rows of `right` that it meets.
  template <class Right, class Body>
  TS_INLINE void for_pieces(Right right, i64 depth, Body body) const {
    windows->for_pieces(k, depth, [&](i64 done, i64 offset, i64 count) TS_LAMBDA {
      const ScatteredRows<T> piece{rows.data + offset, rows.offsets};
      prefetch_next_tile(piece);
      if constexpr (Spacing::kTurns != 0) {
        body(piece, right.from(done).every(Spacing::kTurns), count);
      } else {
        body(piece, right.from(done), count);
      }
    });
  }
};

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
template <class Engine, class A, class T, class Spacing, bool Packs>
class LeftBlock {
 public:
  TS_INLINE LeftBlock(Matrix<A> a, Spacing windows, i64 first_row, i64 rows, LeftScratch<T> scratch)
      : whole_(a.from(first_row, 0)), windows_(windows), rows_(rows), scratch_(scratch) {
    if constexpr (kHasWindows) {
      for (i64 row = 0; row < rows + 2 * Spacing::kAhead; ++row)
        scratch.offsets[row] = windows.row_offset(first_row + row);
    }
  }

  TS_INLINE void move_to(i64 k, i64 depth) {
    k_ = k;
    if constexpr (Packs) {
      copy(k, depth);
      slab_ = {scratch_.copy, scratch_.stride, 1};
    } else {
      slab_ = whole_.from(0, k);
    }
  }

  /// The slab, from that row on.
  TS_INLINE auto from(i64 row) const {
    if constexpr (kHasWindows && !Packs) {
      return WindowRows<A, Spacing>{{whole_.data, scratch_.offsets + row}, &windows_, k_};
    } else {
      return slab_.from(row, 0);
    }
  }

 private:
  static constexpr bool kHasWindows = !__is_same(Spacing, NoWindows);
  static constexpr bool kEncodes = requires { Engine::encode_left; };

  TS_INLINE void copy(i64 k, i64 depth) {
    const Matrix<A> from = whole_.from(0, k);
    const i64 padded = index::ceil_div(depth, kLanes) * kLanes;
    Matrix<T> rows{scratch_.copy, scratch_.stride, 1};
    if constexpr (kHasWindows) {
      windows_.for_pieces(k, depth, [&](i64 done, i64 offset, i64 count) TS_LAMBDA {
        for (i64 row = 0; row < rows_; ++row)
          copy_run(whole_.data + offset + scratch_.offsets[row], count, place(row) + done);
      });
    } else if constexpr (!__is_same(A, T)) {
      pack(from, rows_, depth, scratch_.copy, scratch_.stride, padded);
    } else if (kEncodes && from.column_stride == 1) {
      rows = from;
    } else if (sizeof(T) < 4 && from.column_stride == 1) {
      for (i64 row = 0; row < rows_; ++row) copy_run(from.at(row, 0), depth, place(row));
    } else {
      pack(from.as_stored(), rows_, depth, reinterpret_cast<Stored<T>*>(scratch_.copy),
           scratch_.stride, padded);
    }
    if constexpr (kEncodes) {
      for (i64 row = 0; row < rows_; ++row) Engine::encode_left(rows.at(row, 0), depth, place(row));
    }
  }

  TS_INLINE T* place(i64 row) const { return scratch_.copy + row * scratch_.stride; }

  /// In whole lines, which are wider than vectors of narrow elements.
  TS_INLINE static void copy_run(const T* from, i64 count, T* to) {
    constexpr i64 kLine = 64 / sizeof(T);
    if (count < kLine) return void(__builtin_memcpy(to, from, count * sizeof(T)));
    for (i64 at = 0; at < count - kLine; at += kLine) __builtin_memcpy(to + at, from + at, 64);
    __builtin_memcpy(to + count - kLine, from + count - kLine, 64);
  }

  Matrix<A> whole_;
  Matrix<T> slab_{};
  Spacing windows_;
  i64 rows_;
  i64 k_ = 0;
  LeftScratch<T> scratch_;
};

}  // namespace ts
