// A product of few rows of bytes, which waits for its packed weights. Those go from global memory
// straight into registers, where nibbles are decoded. No barrier stands between the loads.
#pragma once

#include "kernels/cuda/matmul.h"
#include "kernels/cuda/panels.h"

namespace ts {

/// Weights are read once, so they should not push the activations out of the L1 cache.
TS_INLINE void load_once(const char* from, Chunk& to) {
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.parts[0]), "=r"(to.parts[1]), "=r"(to.parts[2]), "=r"(to.parts[3])
               : "l"(__cvta_generic_to_global(from)));
}

TS_INLINE void load_once(const char* from, u64& to) {
  asm volatile("ld.global.nc.L1::no_allocate.u64 %0, [%1];"
               : "=l"(to)
               : "l"(__cvta_generic_to_global(from)));
}

/// Four neighbours in a row, or zeros beyond the depth.
template <bool Aligned, class... Rest>
TS_INLINE u32 word_of(const Source<Aligned, Rest...>& from, Index row, Index depth, bool is_live) {
  if constexpr (Aligned) {
    return Pack<i8, 4>::load(from.at(row, depth), is_live && depth < from.columns).units[0];
  } else {
    Pack<i8, 4> pack{};
#pragma unroll
    for (int e = 0; e < 4 && is_live; ++e) pack.at[e] = from.read(row, depth + e);
    return pack.units[0];
  }
}

/// A block's rows, and in a routed product the matrix that they take.
struct Run {
  Index top;
  Index end;
  Index route;
};

template <int Rows>
TS_INLINE Run run_of_tile(Index tile, Index rows) {
  return {tile * Rows, index::min(tile * Rows + Rows, rows), 0};
}

/// The rows from `row` on that share its route and its tile. There are none unless it is the first.
template <int Rows>
TS_INLINE Run run_from(Index row, Index rows, const i64* routes, Index stride, Index matrices) {
  const i64 route = routes[row * stride];
  if (row % Rows != 0 && routes[(row - 1) * stride] == route) return {row, row, 0};
  Index end = row + 1;
  while (end < rows && end % Rows != 0 && routes[end * stride] == route) ++end;
  // An earlier kernel has reported a bad route, and may have left anything here.
  return {row, end, u64(route) < u64(matrices) ? Index(route) : 0};
}

/// A block takes one panel. The warps of all its splits take turns at the groups, and each has
/// `Ahead` of those on their way at once.
template <int Rows, int Warps, int Ahead, int Splits, class Format, class Left, class Epilogue>
TS_INLINE void streamed_matmul(const Product& size, const Left& a, const Panels<Format>& b,
                               const Run& run, Index panel, Index split, Epilogue epilogue) {
  constexpr int kDown = Rows / 8;
  constexpr int kApart = Warps * Splits;
  const int warp = threadIdx.x / kWarp;
  PanelSums sums[kDown];
#pragma unroll 1
  for (Index first = split * Warps + warp; first * kGroupDepth < size.depth;
       first += Ahead * kApart) {
    const Index start = first * Format::kGroupBytes;
    Format weights[Ahead]{};
    u32 words[Ahead][2 * kDown];
#pragma unroll
    for (int n = 0; n < Ahead; ++n) {
      const Index group = first + n * kApart;
      weights[n].load([&](u32 offset, auto& word) {
        const Index further = n * kApart * Format::kGroupBytes;
        if (start + Index(offset) < b.bytes - further)
          load_once(b.data + panel * b.bytes + start + offset + further, word);
      });
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
        const Index row = run.top + i / 2 * 8 + lane_group();
        const Index depth = group * kGroupDepth + i % 2 * (kGroupDepth / 2) + 4 * lane_in_group();
        words[n][i] = word_of(a, row, depth, row < run.end);
      }
    }
#pragma unroll
    for (int n = 0; n < Ahead; ++n) {
      const GroupFragment decoded = weights[n].decoded();
#pragma unroll
      for (int i = 0; i < kDown; ++i)
        sums[i].add_product(words[n][2 * i], words[n][2 * i + 1], decoded);
    }
  }

  using Out = Results<i32, Warps * Rows, kPanelColumns>;
#pragma unroll
  for (int i = 0; i < kDown; ++i) sums[i].template store<Out>(warp * Rows + 8 * i, 0);
  __syncthreads();
  const int within = threadIdx.x % kPanelColumns;
  const Index column = panel * kPanelColumns + within;
#pragma unroll 1
  for (int row = warp; run.top + row < run.end && column < size.columns; row += Warps) {
    epilogue(run.top + row, column,
             sum_of_slabs<Warps, 1>(&Out::at(row, within), Rows * Out::kStride));
  }
}

}  // namespace ts
