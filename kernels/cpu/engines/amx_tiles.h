// AMX's instructions, and a scalar model of them for every other CPU.
#pragma once

#include "kernels/cpu/memory.h"

namespace ts {

constexpr int kTileCount = 8;
constexpr int kTileRows = 16;
constexpr int kTileBytes = 64;

/// The size of each tile, as ldtilecfg takes it.
struct alignas(64) TileSizes {
  u8 palette = 1;
  u8 reserved[15] = {};
  u16 bytes[16] = {};
  u8 rows[16] = {};
};

#if defined(__AMX_BF16__) && defined(__AMX_INT8__)

/// Tiles have fixed numbers, since LLVM's allocation of them has miscompiled.
class TileRegisters {
 public:
  TS_INLINE ~TileRegisters() { __builtin_ia32_tilerelease(); }

  /// It also sets every tile to zero.
  TS_INLINE void configure(const TileSizes& sizes) { __builtin_ia32_tile_loadconfig(&sizes); }

  template <int Tile>
  TS_INLINE void zero() {
    __builtin_ia32_tilezero(Tile);
  }
  template <int Tile>
  TS_INLINE void load(const void* from, i64 stride) {
    __builtin_ia32_tileloadd64(Tile, from, stride);
  }
  template <int Tile>
  TS_INLINE void store(void* to, i64 stride) {
    __builtin_ia32_tilestored64(Tile, to, stride);
  }

  /// Sums of f32 take pairs of bf16. Sums of i32 take four u8 on the left and four i8 on the right.
  template <class T, int Sums, int Left, int Right>
  TS_INLINE void multiply_add() {
    if constexpr (kIsFloat<T>) {
      __builtin_ia32_tdpbf16ps(Sums, Left, Right);
    } else {
      __builtin_ia32_tdpbusd(Sums, Left, Right);
    }
  }
};

#else

/// It traps where the hardware would.
class TileRegisters {
 public:
  void configure(const TileSizes& sizes) {
    sizes_ = sizes;
    for (int tile = 0; tile < kTileCount; ++tile) {
      require(sizes.rows[tile] <= kTileRows && sizes.bytes[tile] <= kTileBytes &&
              (sizes.rows[tile] == 0) == (sizes.bytes[tile] == 0));
    }
    __builtin_memset(data_, 0, sizeof data_);
  }

  template <int Tile>
  void zero() {
    __builtin_memset(data_[Tile], 0, rows_of(Tile) * kTileBytes);
  }
  template <int Tile>
  void load(const void* from, i64 stride) {
    for (int row = 0; row < rows_of(Tile); ++row)
      __builtin_memcpy(data_[Tile][row], static_cast<const u8*>(from) + row * stride,
                       sizes_.bytes[Tile]);
  }
  template <int Tile>
  void store(void* to, i64 stride) {
    for (int row = 0; row < rows_of(Tile); ++row)
      __builtin_memcpy(static_cast<u8*>(to) + row * stride, data_[Tile][row], sizes_.bytes[Tile]);
  }

  template <class T, int Sums, int Left, int Right>
  __attribute__((noinline)) void multiply_add() {
    require(rows_of(Sums) == rows_of(Left) && sizes_.bytes[Sums] == sizes_.bytes[Right] &&
            sizes_.bytes[Left] == 4 * rows_of(Right));
    for (int row = 0; row < rows_of(Sums); ++row) {
      for (int column = 0; column < sizes_.bytes[Sums] / 4; ++column) {
        u32& sum = data_[Sums][row][column];
        const u32* right = &data_[Right][0][column];
        sum = __builtin_bit_cast(
            u32, dot(__builtin_bit_cast(T, sum), data_[Left][row], right, rows_of(Right)));
      }
    }
  }

 private:
  static constexpr int kWords = kTileBytes / 4;

  static void require(bool holds) {
    if (!holds) __builtin_trap();
  }

  int rows_of(int tile) const {
    require(sizes_.rows[tile] > 0 && sizes_.bytes[tile] % 4 == 0);
    return sizes_.rows[tile];
  }

  static i32 dot(i32 sum, const u32* left, const u32* right, i64 words) {
    for (i64 k = 0; k < words; ++k) {
      for (int bit = 0; bit < 32; bit += 8)
        sum += static_cast<u8>(left[k] >> bit) * static_cast<i8>(right[k * kWords] >> bit);
    }
    return sum;
  }

  /// The first and the second numbers of the pairs have a sum each, and subnormals count as zero.
  static f32 dot(f32 sum, const u32* left, const u32* right, i64 words) {
    const auto flushed = [](f32 x) { return __builtin_fabsf(x) < __FLT_MIN__ ? x * 0 : x; };
    const auto half = [&](u32 pair, int which) {
      return flushed(__builtin_bit_cast(f32, pair >> 16 * which << 16));
    };
    f32 halves[2] = {};
    for (i64 k = 0; k < words; ++k) {
      for (int i = 0; i < 2; ++i)
        halves[i] =
            flushed(__builtin_fmaf(half(left[k], i), half(right[k * kWords], i), halves[i]));
    }
    return flushed(flushed(sum) + flushed(halves[0] + halves[1]));
  }

  TileSizes sizes_;
  u32 data_[kTileCount][kTileRows][kWords] = {};
};

#endif

}  // namespace ts
