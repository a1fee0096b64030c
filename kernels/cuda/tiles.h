// Tiles of matrices in shared memory: how they get there, and how results leave.
#pragma once

#include "kernels/cuda/memory.h"

namespace ts {

/// The chunks of each line are shuffled, so that a column of them lies in different banks.
template <class T, int Lines, int Width>
struct Tile {
  using Element = T;
  static constexpr u32 kChunk = sizeof(Chunk) / sizeof(T);
  static constexpr u32 kElements = Lines * Width;

  T* data;

  TS_INLINE T* at(u32 line, u32 column) const {
    constexpr u32 kSpread = Width / kChunk < 8 ? Width / kChunk : 8;
    return data + line * Width + (column ^ (line / (8 / kSpread) % kSpread * kChunk));
  }
};

/// A matrix in global memory, whose element is at the sum of two offsets. If it is `Aligned`, whole
/// chunks can be copied.
template <bool Aligned, class T, class Line, class Column>
struct Source {
  const T* data;
  Index lines;
  Index columns;
  Line line;
  Column column;

  TS_INLINE const T* at(Index i, Index j) const { return data + (line(i) + column(j)); }
  TS_INLINE auto read(Index i, Index j) const {
    return widen(i < lines && j < columns ? *at(i, j) : T{});
  }
};

template <bool Aligned, class T, class Line, class Column>
TS_INLINE auto source(const T* data, Index lines, Index columns, Line line, Column column) {
  return Source<Aligned, T, Line, Column>{data, lines, columns, line, column};
}

TS_INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Starts to copy the part of `from` that has that corner. Beyond its edges there are zeros.
template <int Threads, class T, int Lines, int Width, bool Aligned, class... Rest>
TS_INLINE void fetch(Tile<T, Lines, Width> tile, const Source<Aligned, Rest...>& from, Index top,
                     Index left) {
  if constexpr (Aligned) {
    constexpr int kChunk = decltype(tile)::kChunk;
    constexpr u32 kAcross = Width / kChunk;
#pragma unroll
    for (u32 first = 0; first < Lines * kAcross; first += Threads) {
      const u32 chunk = first + threadIdx.x;
      if (Lines * kAcross % Threads != 0 && chunk >= Lines * kAcross) break;
      const int line = chunk / kAcross;
      const int column = chunk % kAcross * kChunk;
      const Index rest = top + line < from.lines ? from.columns - left - column : 0;
      const int count = rest < 0 ? 0 : (rest < kChunk ? int(rest) : kChunk);
      const T* start = count > 0 ? from.at(top + line, left + column) : from.data;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       shared_address(tile.at(line, column))),
                   "l"(__cvta_generic_to_global(start)), "r"(count * int{sizeof(T)})
                   : "memory");
    }
  } else {
#pragma unroll 4
    for (u32 element = threadIdx.x; element < Lines * Width; element += Threads) {
      const int line = element / Width;
      const int column = element % Width;
      *tile.at(line, column) = narrow<T>(from.read(top + line, left + column));
    }
  }
}

/// Makes a batch of the fetches since the last one.
TS_INLINE void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until the whole block has all batches but the last few.
template <int Pending>
TS_INLINE void await_batches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

/// A block's results. They pass through shared memory, so that the epilogue runs along rows.
template <class T, int Rows, int Columns>
struct Results {
  /// The padding spreads a column over the banks.
  static constexpr int kStride = (Columns + 7) / 8 * 8 + 8;

  TS_INLINE static T& at(int row, int column) { return shared<T>()[row * kStride + column]; }

  /// Calls epilogue(row, column, pack) for each `Vector` results within the whole matrix.
  template <int Threads, int Vector, class Epilogue>
  TS_INLINE static void deliver(Index top, Index left, Index rows, Index columns,
                                Epilogue epilogue) {
    constexpr u32 kAcross = Columns / Vector;
    __syncthreads();
#pragma unroll 2
    for (u32 pack = threadIdx.x; pack < Rows * kAcross; pack += Threads) {
      const int row = pack / kAcross;
      const int column = pack % kAcross * Vector;
      if (top + row >= rows || left + column >= columns) continue;
      epilogue(top + row, left + column, Pack<T, Vector>::load(&at(row, column)));
    }
  }
};

}  // namespace ts
