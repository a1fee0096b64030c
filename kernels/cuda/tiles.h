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
    return data + line * Width + (column ^ shuffle_of(line));
  }
  TS_INLINE u32 address(u32 line, u32 column) const {
    return shared_address(data) + (line * Width + (column ^ shuffle_of(line))) * u32{sizeof(T)};
  }

  /// The address that is so much further on. With constants it costs one instruction at most. They
  /// share no bit with the line and the column of `from`, unless they are lines in eights.
  TS_INLINE static u32 moved(u32 from, u32 lines, u32 columns) {
    constexpr u32 kShuffled = 7 * kChunk;
    return (from ^ ((columns & kShuffled) ^ shuffle_of(lines)) * u32{sizeof(T)}) +
           (lines * Width + (columns & ~kShuffled)) * u32{sizeof(T)};
  }

  TS_INLINE static u32 shuffle_of(u32 line) {
    constexpr u32 kSpread = Width / kChunk < 8 ? Width / kChunk : 8;
    return line / (8 / kSpread) % kSpread * kChunk;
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

/// Starts to copy the part of `from` that has that corner, which is a tile's and lies within it.
/// Beyond its edges there are zeros.
template <int Threads, class T, int Lines, int Width, bool Aligned, class... Rest>
TS_INLINE void fetch(Tile<T, Lines, Width> tile, const Source<Aligned, Rest...>& from, Index top,
                     Index left) {
  if constexpr (Aligned) {
    constexpr int kChunk = decltype(tile)::kChunk;
    constexpr int kAcross = Width / kChunk;
    constexpr int kLinesAtOnce = Threads / kAcross;
    static_assert(Threads % kAcross == 0);
    const int line = threadIdx.x / kAcross;
    const int column = threadIdx.x % kAcross * kChunk;
    if (kLinesAtOnce > Lines && line >= Lines) return;
    // For sizes that are constant and that the tile divides, no check is left.
    const bool is_whole = from.columns > 0 && from.columns % Width == 0;
    const Index rest = is_whole ? kChunk : from.columns - left - column;
    const int bytes = (rest < 0 ? 0 : (rest < kChunk ? int(rest) : kChunk)) * int{sizeof(T)};
    const T* start = from.data + from.column(left + column);
    const u32 target = tile.address(line, column);
#pragma unroll
    for (int down = 0; down < Lines; down += kLinesAtOnce) {
      const bool is_inside = from.lines % Lines == 0 || top + line + down < from.lines;
      copy_async<sizeof(Chunk)>(tile.moved(target, down, 0), start + from.line(top + line + down),
                                is_inside ? bytes : 0);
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
