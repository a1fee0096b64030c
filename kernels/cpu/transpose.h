// Transposing a tile of an input, for a map whose vectors run across it.
#pragma once

#include "kernels/cpu/loops.h"

namespace ts {

/// Shuffles are cheapest within four lanes, and a load can put four elements anywhere in a
/// register.
constexpr int kQuad = 4;
constexpr int kTurnedColumns = TS_NATIVE_LANES != 0 ? TS_NATIVE_LANES : kQuad;

template <class V, int... Lane>
TS_INLINE auto side_by_side(V low, V high, Sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(low, high, Lane...);
}

/// Four elements of every fourth column. Columns after `last` repeat that one.
template <int Lanes, class T>
TS_INLINE auto load_quads(const T* from, i64 stride, i64 column, i64 last) {
  if constexpr (Lanes == kQuad) {
    using Quad = T __attribute__((ext_vector_type(kQuad)));
    return load_as<Quad>(from + index::min(column, last) * stride);
  } else {
    return side_by_side(load_quads<Lanes / 2>(from, stride, column, last),
                        load_quads<Lanes / 2>(from, stride, column + Lanes / 2, last),
                        __make_integer_seq<Sequence, int, Lanes>{});
  }
}

/// In each quad, takes `Run` lanes from a and b in turn, until one `Half` of each is used up.
template <int Run, int Half, class V, int... Lane>
TS_INLINE V zip(V a, V b, Sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b,
                                 (Lane / Run % 2 * kTurnedColumns + Lane / kQuad * kQuad +
                                  2 * Half + (Run == 1 ? Lane % kQuad / 2 : Lane % 2))...);
}

/// Writes a register of columns for each row. The last quad of rows may overlap the one before.
template <class T>
TS_INLINE void turn_columns(const T* from, i64 stride, i64 last, i64 rows, T* to, i64 pitch) {
  constexpr __make_integer_seq<Sequence, int, kTurnedColumns> kAll{};
  for (i64 next = 0; next < rows; next += kQuad) {
    const i64 row = index::min(next, rows - kQuad);
    const auto quads = [&](int column) TS_LAMBDA {
      return load_quads<kTurnedColumns>(from + row, stride, column, last);
    };
    const auto a = quads(0), b = quads(1), c = quads(2), d = quads(3);
    const decltype(a) pairs[] = {zip<1, 0>(a, b, kAll), zip<1, 0>(c, d, kAll),
                                 zip<1, 1>(a, b, kAll), zip<1, 1>(c, d, kAll)};
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const auto left = pairs[i / 2 * 2], right = pairs[i / 2 * 2 + 1];
      const auto turned = i % 2 == 0 ? zip<2, 0>(left, right, kAll) : zip<2, 1>(left, right, kAll);
      __builtin_memcpy(to + (row + i) * pitch, &turned, sizeof turned);
    }
  }
}

/// Copies a block whose columns are contiguous into rows `pitch` apart, which have room for whole
/// vectors.
template <class T>
TS_INLINE const T* transposed(const T* block, i64 stride, i64 rows, i64 columns, T* tile,
                              i64 pitch) {
  constexpr i64 kColumnsAhead = 16;  // Each is too short for the CPU to fetch by itself.
  const auto* from = reinterpret_cast<const Stored<T>*>(block);
  auto* to = reinterpret_cast<Stored<T>*>(tile);
  if (rows < kQuad) {
    for (i64 column = 0; column < columns; ++column) {
      for (i64 row = 0; row < rows; ++row) to[row * pitch + column] = from[column * stride + row];
    }
    return tile;
  }
  for (; columns >= kTurnedColumns; columns -= kTurnedColumns) {
    for (i64 row = 0; row < rows; row += 64 / sizeof(T)) {
#pragma unroll
      for (int column = 0; column < kTurnedColumns; ++column)
        __builtin_prefetch(from + (kColumnsAhead + column) * stride + row);
    }
    turn_columns(from, stride, kTurnedColumns - 1, rows, to, pitch);
    from += kTurnedColumns * stride;
    to += kTurnedColumns;
  }
  if (columns > 0) turn_columns(from, stride, columns - 1, rows, to, pitch);
  return tile;
}

}  // namespace ts
