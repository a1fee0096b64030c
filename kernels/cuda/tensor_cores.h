// A warp's product of 16 rows and 16 columns, by mma.sync.
#pragma once

#include "kernels/cuda/tiles.h"

namespace ts {

/// The depth of one step.
template <class T>
constexpr int kStep = 32 / sizeof(T);

/// Four neighbouring lanes form a group, and hold a row together.
TS_INLINE u32 lane_group() { return threadIdx.x % kWarp / 4; }
TS_INLINE u32 lane_in_group() { return threadIdx.x % 4; }

/// A lane's part of 16 rows of the left operand, or of 16 columns of the right one, one step deep.
/// Each word is for eight of those and half the step, in the order in which mma takes registers.
struct Fragment {
  u32 words[4];
};

enum class Side : u8 { left, right };

/// From a tile whose lines run along the depth, or else across it. It starts `outer` after the
/// warp's `first`. With `Paired`, an f32 step takes its even depths first, as Sums::as_factor() has
/// them.
template <Side Which, bool AlongDepth, bool Paired = false, class T, int Lines, int Width>
TS_INLINE Fragment load_fragment(Tile<T, Lines, Width> tile, int first, int outer, int depth) {
  const auto is_later = [](u32 word) { return Which == Side::left ? word % 2 : word / 2; };
  const auto is_deeper = [](u32 word) { return Which == Side::left ? word / 2 : word % 2; };
  Fragment it;
  auto& [w0, w1, w2, w3] = it.words;
  // Each eight lanes give the addresses of one word's lines.
  const u32 line = threadIdx.x % 8;
  const u32 later = first + is_later(threadIdx.x / 8 % 4) * 8;
  const u32 deeper = is_deeper(threadIdx.x / 8 % 4) * (kStep<T> / 2);
  if constexpr (AlongDepth) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w0), "=r"(w1), "=r"(w2), "=r"(w3)
                 : "r"(tile.moved(tile.address(later + line, deeper), outer, depth))
                 : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w0), "=r"(w1), "=r"(w2), "=r"(w3)
                 : "r"(tile.moved(tile.address(deeper + line, later), depth, outer))
                 : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 within =
          Paired ? 2 * lane_in_group() + is_deeper(i) : lane_in_group() + is_deeper(i) * 4;
      it.words[i] =
          same_bits<u32>(*tile.at(depth + within, first + outer + is_later(i) * 8 + lane_group()));
    }
  }
  return it;
}

TS_INLINE u32 to_tf32(f32 x) {
  u32 bits = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

/// Two 16-bit floats in a word.
template <class T>
TS_INLINE u32 round_pair(f32 low, f32 high) {
  u32 word = 0;
  if constexpr (kIsSame<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

/// A fragment as tensor cores take it. An f32 is rounded to TF32, or if `Precise` is the sum of
/// two.
template <class T, bool Precise>
struct Factor {
  Fragment high;
  Fragment low;

  TS_INLINE static Factor of(Fragment given) {
    Factor it{given, {}};
#pragma unroll
    for (int i = 0; i < 4 && kIsSame<T, f32>; ++i) {
      const auto x = same_bits<f32>(given.words[i]);
      it.high.words[i] = Precise ? given.words[i] & 0xFFFFE000 : to_tf32(x);
      if (Precise) it.low.words[i] = to_tf32(x - same_bits<f32>(it.high.words[i]));
    }
    return it;
  }
};

/// A lane's part of 16 x 16 results.
struct Sums {
  f32 at[8];

  /// Which of the lane's two rows an element is in.
  TS_INLINE static int half_of(int i) { return i / 2 % 2; }
  TS_INLINE static int row_of(int i) { return lane_group() + half_of(i) * 8; }
  TS_INLINE static int column_of(int i) { return i / 4 * 8 + lane_in_group() * 2 + i % 2; }

  template <class T, bool Precise>
  TS_INLINE void add_product(const Factor<T, Precise>& a, const Factor<T, Precise>& b) {
    if constexpr (Precise) {
      multiply<T>(a.low, b.high);
      multiply<T>(a.high, b.low);
    }
    multiply<T>(a.high, b.high);
  }

  /// Tensor cores truncate their sums. Over a great depth that would lose what `Precise` has kept.
  template <class T, bool Precise>
  TS_INLINE void add_to_long_sum(const Factor<T, Precise>& a, const Factor<T, Precise>& b) {
    if constexpr (!Precise) return add_product(a, b);
    Sums step{};
    step.add_product(a, b);
#pragma unroll
    for (int i = 0; i < 8; ++i) at[i] += step.at[i];
  }

  /// As one step of the left operand of another product. The lanes have it already.
  template <class T>
  TS_INLINE Fragment as_factor(int step) const {
    Fragment it;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsSame<T, f32>) {
        it.words[i] = same_bits<u32>(at[step * 4 + i % 2 * 2 + i / 2]);
      } else {
        it.words[i] = round_pair<T>(at[2 * i], at[2 * i + 1]);
      }
    }
    return it;
  }

 private:
#define TS_MMA(shape, type)                                                           \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]),  \
                 "r"(b.words[2 * half]), "r"(b.words[2 * half + 1]))

  template <class T>
  TS_INLINE void multiply(const Fragment& a, const Fragment& b) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32* sums = at + 4 * half;
      if constexpr (kIsSame<T, f16>) TS_MMA("m16n8k16", "f16");
      if constexpr (kIsSame<T, bf16>) TS_MMA("m16n8k16", "bf16");
      if constexpr (kIsSame<T, f32>) TS_MMA("m16n8k8", "tf32");
    }
  }
#undef TS_MMA
};

}  // namespace ts
