// Products on AMX. Tiles 0 to 3 hold a square of sums, 4 and 5 the left operand's upper and lower
// rows, and 6 and 7 the right operand's two halves.
#pragma once

#include "kernels/cpu/engines/amx_tiles.h"
#include "kernels/cpu/engines/avx512_bf16.h"

namespace ts {

/// An object lasts for one task, since other libraries replace a thread's tile sizes.
template <class T, int Terms, int Parts = 1>
class Amx {
 public:
  static constexpr bool kHasTiles = true;
  static constexpr int kTerms = Terms;
  /// How far into the depth a tile goes.
  static constexpr i64 kStep = kTileRows * Terms;
  template <class>
  using Lane = typename IntegerOf<4 * Parts>::Type;

  /// c = a b, or c += a b, for up to two tiles of rows. c is two tiles wide, and dense.
  template <bool Ragged, class A, class B, class Ahead>
  TS_INLINE void multiply(i64 rows, A a, B b, i64 depth, T* c, bool accumulate, Ahead& ahead) {
    const i64 whole = Ragged ? depth / kStep * kStep : depth;
    const auto run = [&](i64 k, i64 steps, i64 step, bool adds) TS_LAMBDA {
      resize(rows, step);
      if (rows > kTileRows) return walk<true>(a.from(0, k), b.from(k), steps, c, adds, ahead);
      walk<false>(a.from(0, k), b.from(k), steps, c, adds, ahead);
    };
    if (!Ragged || whole > 0 || depth == 0) run(0, whole / kStep, kStep, accumulate);
    if (Ragged && whole < depth) run(whole, 1, depth - whole, accumulate || whole > 0);
  }

  /// For measuring the peak.
  TS_INLINE void spin(i64 steps) {
    resize(2 * kTileRows, kStep);
    for (i64 step = 0; step < steps; ++step) multiply_tiles<true>();
  }

 private:
  /// Smaller tiles keep the last rows, and the end of the depth, within the operands.
  TS_INLINE void resize(i64 rows, i64 step) {
    if (rows == rows_ && step == step_) return;
    rows_ = rows;
    step_ = step;
    TileSizes sizes;
    const auto set = [&](int tile, i64 height, i64 bytes) TS_LAMBDA {
      sizes.rows[tile] = index::max(height, i64{0});
      sizes.bytes[tile] = height > 0 ? bytes : 0;
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i64 height = index::min(rows - half * kTileRows, i64{kTileRows});
      set(2 * half, height, kTileBytes);
      set(2 * half + 1, height, kTileBytes);
      set(4 + half, height, step / Terms * 4);
      set(6 + half, step / Terms, kTileBytes);
    }
    tiles_.configure(sizes);
  }

  template <bool Tall>
  TS_INLINE void multiply_tiles() {
    tiles_.multiply_add<T, 0, 4, 6>();
    tiles_.multiply_add<T, 1, 4, 7>();
    if constexpr (Tall) {
      tiles_.multiply_add<T, 2, 5, 6>();
      tiles_.multiply_add<T, 3, 5, 7>();
    }
  }

  template <bool Tall, class Body>
  TS_INLINE static void for_sums(T* c, Body body) {
    body.template operator()<0>(c);
    body.template operator()<1>(c + kLanes);
    if constexpr (Tall) {
      body.template operator()<2>(c + kTileRows * 2 * kLanes);
      body.template operator()<3>(c + kTileRows * 2 * kLanes + kLanes);
    }
  }

  template <bool Tall, class Left, class B, class Ahead>
  TS_INLINE void walk(Matrix<Left> a, B b, i64 steps, T* c, bool accumulate, Ahead& ahead) {
    constexpr i64 kSumsStride = 2 * kTileBytes;
    for_sums<Tall>(c, [&]<int Tile>(T* place) TS_LAMBDA {
      accumulate ? tiles_.load<Tile>(place, kSumsStride) : tiles_.zero<Tile>();
    });
    for (i64 k = 0; k < steps * kStep; k += kStep) {
      ahead.step();
      const auto load_left = [&](i64 part) TS_LAMBDA {
        const i64 stride = a.row_stride * sizeof(Left);
        const u8* upper = reinterpret_cast<const u8*>(a.at(0, k)) + part * kTileBytes;
        tiles_.load<4>(upper, stride);
        if constexpr (Tall) tiles_.load<5>(upper + kTileRows * stride, stride);
      };
      const auto load_right = [&](i64 part) TS_LAMBDA {
        const i64 stride = b.row_stride * sizeof(*b.data);
        const u8* first = reinterpret_cast<const u8*>(b.from(k).data) + part * stride / Parts;
        tiles_.load<6>(first, stride);
        tiles_.load<7>(first + kTileBytes, stride);
      };
      // The product of the two low parts is too small to matter.
      load_left(0);
      if constexpr (Parts > 1) {
        load_right(1);
        multiply_tiles<Tall>();
      }
      load_right(0);
      multiply_tiles<Tall>();
      if constexpr (Parts > 1) {
        load_left(1);
        multiply_tiles<Tall>();
      }
    }
    for_sums<Tall>(c,
                   [&]<int Tile>(T* place) TS_LAMBDA { tiles_.store<Tile>(place, kSumsStride); });
  }

  TileRegisters tiles_;
  i64 rows_ = 0;
  i64 step_ = 0;
};

using AmxInt8 = Amx<i32, 4>;

struct AmxBf16 : Amx<f32, 2> {
  TS_INLINE static void pack_panel(Matrix<bf16> from, i64 rows, i64 columns, void* to, i64 width) {
    Avx512Bf16::pack_panel(from, rows, columns, static_cast<u32*>(to), width);
  }
};

/// Takes each f32 as the sum of a high and a low bf16 number, which fill the same four bytes.
struct AmxSplit : Amx<f32, 2, 2> {
  /// Each step of a row becomes a row of a tile of high parts, and then one of low parts. It may
  /// work in place.
  TS_INLINE static void encode_left(const f32* from, i64 depth, f32* to) {
    for (i64 k = 0; k < depth; k += kStep) {
      const Parts first = split(load(from + k, first_lanes(depth - k)));
      const Parts second = split(load(from + k + kLanes, first_lanes(depth - k - kLanes)));
      auto* halves = reinterpret_cast<u16*>(to + k);
      store(halves, first.high);
      store(halves + kLanes, second.high);
      store(halves + kStep, first.low);
      store(halves + kStep + kLanes, second.low);
    }
  }

  /// In place, rows 2n and 2n + 1 become a row of pairs of high parts, and one of low parts.
  TS_INLINE static void encode_right(f32* panel, i64 rows, i64 width) {
    for (f32* row = panel; row < panel + rows * width; row += 2 * width) {
      for (f32* at = row; at < row + width; at += kLanes) {
        const Parts even = split(load(at));
        const Parts odd = split(load(at + width));
        store(at, reinterpret<f32>(paired(even.high, odd.high)));
        store(at + width, reinterpret<f32>(paired(even.low, odd.low)));
      }
    }
  }

  TS_INLINE static void pack_panel(Matrix<f32> from, i64 rows, i64 columns, i64* to, i64 width) {
    auto* panel = reinterpret_cast<f32*>(to);
    pack(from, rows, columns, panel, width);
    encode_right(panel, rows, width);
  }

 private:
  struct Parts {
    Vec<u16> high;
    Vec<u16> low;
  };

  TS_INLINE static Parts split(Vec<f32> x) {
    const Vec<u16> high = Format<bf16>::encode(x);
    return {high, Format<bf16>::encode(x - Format<bf16>::decode(high))};
  }
};

}  // namespace ts
