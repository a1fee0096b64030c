// A right operand that is the windows of an image, which a product gathers one panel at a time.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

/// The two functions add up to an element's offset. The columns come in runs of equal length,
/// within which they are `Step` apart.
template <i64 Step, class RowOffset, class ColumnOffset>
struct Gathered {
  RowOffset row_offset;
  ColumnOffset column_offset;
  i64 run_length;
  i64* offsets;  ///< Scratch memory, for the rows of a slab.

  TS_INLINE void move_to(i64 k, i64 depth) const {
    for (i64 row = 0; row < depth; ++row) offsets[row] = row_offset(k + row);
  }

  /// Lays some columns of the slab out as a panel, with zeros up to its width. A lane of the panel
  /// holds `Terms` rows, and the depth is a multiple of that.
  template <i64 Width, int Terms, class S, class T>
  TS_INLINE void pack(const S* data, i64 depth, i64 column, i64 columns, T* panel) const {
    if (run_from(column, columns) == Width)
      return pack_run<Width, Terms>(data + column_offset(column), depth / Terms, panel, Width);
    for (i64 at = 0; at < Width; at += kLanes)
      pack_vector<Terms>(data, depth / Terms, column + at, index::min(columns - at, i64{kLanes}),
                         panel + at, Width);
  }

 private:
  /// How many of the next `most` columns are evenly spaced.
  TS_INLINE i64 run_from(i64 column, i64 most) const {
    return index::min(most, run_length - column % run_length);
  }

  template <class Lanes>
  TS_INLINE static auto run_reader(Lanes lanes) {
    return [=](const auto* from) TS_LAMBDA {
      if constexpr (Step == 1) return load(from, lanes);
      return load_spaced(from, Step, lanes);
    };
  }

  /// A vector of the panel: the numbers that `read` finds in a row, widened, or pairs of them.
  template <class T, int Terms, class S, class Read>
  TS_INLINE Vec<T> load_row(const S* from, i64 row, Read read) const {
    if constexpr (Terms == 1) {
      return read(from + offsets[row]);
    } else {
      const auto* bits = reinterpret_cast<const u16*>(from);
      return reinterpret<T>(
          paired(read(bits + offsets[2 * row]), read(bits + offsets[2 * row + 1])));
    }
  }

  template <i64 Columns, int Terms, class S, class T>
  TS_INLINE void pack_run(const S* from, i64 rows, T* to, i64 width) const {
    for (i64 row = 0; row < rows; ++row) {
#pragma unroll
      for (i64 at = 0; at < Columns; at += kLanes)
        store(to + row * width + at,
              load_row<T, Terms>(from + at * Step, row, run_reader(AllLanes{})));
    }
  }

  /// Without a masked load, a part of a run would cost more than all the lanes one by one.
  template <int Terms, class S, class T>
  TS_INLINE void pack_lanes(const S* data, i64 rows, i64 column, i64 columns, T* to,
                            i64 width) const {
    Vec<i64> places = 0;
    for (i64 lane = 0; lane < kLanes; ++lane)
      places[lane] = column_offset(column + index::min(lane, columns - 1));
    const auto read = [&](const auto* from) TS_LAMBDA { return gather(from, places, AllLanes{}); };
    for (i64 row = 0; row < rows; ++row) {
      store(to + row * width,
            select(first_lanes(columns).mask(), load_row<T, Terms>(data, row, read), splat<T>(0)));
    }
  }

  /// Each run of its lanes is a pass over the rows.
  template <int Terms, class S, class T>
  TS_INLINE void pack_vector(const S* data, i64 rows, i64 column, i64 columns, T* to,
                             i64 width) const {
    for (i64 row = 0; columns <= 0 && row < rows; ++row) store(to + row * width, splat<T>(0));
    if (run_from(column, columns) == kLanes)
      return pack_run<kLanes, Terms>(data + column_offset(column), rows, to, width);
    if (!kHasMaskedLoad<S> && columns > 0)
      return pack_lanes<Terms>(data, rows, column, columns, to, width);
    for (i64 lane = 0; lane < columns;) {
      const i64 count = run_from(column + lane, columns - lane);
      const SomeLanes run{lanes_within(-lane, count)};
      const S* from = data + column_offset(column + lane) - lane * Step;
      for (i64 row = 0; row < rows; ++row) {
        const Vec<T> v = load_row<T, Terms>(from, row, run_reader(run));
        store(to + row * width, lane == 0 ? v : select(run.mask(), v, load(to + row * width)));
      }
      lane += count;
    }
  }
};

template <i64 Step, class RowOffset, class ColumnOffset>
TS_INLINE Gathered<Step, RowOffset, ColumnOffset> gathered_at(RowOffset rows, ColumnOffset columns,
                                                              i64 run_length, i64* offsets) {
  return {rows, columns, run_length, offsets};
}

}  // namespace ts
