// A warp group's product of 64 rows, by wgmma. It runs while the threads go on.
#pragma once

#include "kernels/cuda/hopper/operands.h"
#include "kernels/cuda/tensor_cores.h"

namespace ts {

constexpr int kGroupRows = 64;
constexpr int kGroupStep = 16;  ///< Of the depth.

/// Comes between what the threads do to registers and the products that use them.
TS_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// Makes a batch of the products since the last one.
TS_INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits for all batches but the last few.
template <int Pending>
TS_INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// The compiler takes a product to be done when it is issued. This keeps it from moving what the
/// threads do with these registers across one of the three functions above.
template <class T, int Count>
TS_INLINE void pin(T (&registers)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if constexpr (kIsFloat<T>) {
      asm volatile("" : "+f"(registers[i])::"memory");
    } else {
      asm volatile("" : "+r"(registers[i])::"memory");
    }
  }
}

// The instruction names each register of the sums, and then the operands that follow them.
// clang-format off
#define TS_NAMES_64 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define TS_NAMES_128 TS_NAMES_64 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define TS_NAMES_192 TS_NAMES_128 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define TS_NAMES_256 TS_NAMES_192 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define TS_FOUR(i) "+f"(at[i]), "+f"(at[i + 1]), "+f"(at[i + 2]), "+f"(at[i + 3])
#define TS_SIXTEEN(i) TS_FOUR(i), TS_FOUR(i + 4), TS_FOUR(i + 8), TS_FOUR(i + 12)
#define TS_SUMS_64 TS_SIXTEEN(0), TS_SIXTEEN(16)
#define TS_SUMS_128 TS_SUMS_64, TS_SIXTEEN(32), TS_SIXTEEN(48)
#define TS_SUMS_192 TS_SUMS_128, TS_SIXTEEN(64), TS_SIXTEEN(80)
#define TS_SUMS_256 TS_SUMS_192, TS_SIXTEEN(96), TS_SIXTEEN(112)
#define TS_WGMMA_OF(type, columns, adds_at, operands, ...)                                \
  if constexpr (kIsSame<T, type> && Columns == columns) {                                 \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #adds_at ", 0;"                       \
                 " wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #type "." #type \
                 " {" TS_NAMES_##columns "}, " operands "; }"                             \
                 : TS_SUMS_##columns : "r"(int{adds}), __VA_ARGS__ : "memory");           \
  }
#define TS_WGMMA(...) TS_WGMMA_OF(f16, __VA_ARGS__) TS_WGMMA_OF(bf16, __VA_ARGS__)
#define TS_FROM_SHARED "l"(a), "l"(b), "n"(Left::kIsTransposed), "n"(Right::kIsTransposed)
#define TS_FROM_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Right::kIsTransposed)
// clang-format on

/// A thread's part of 64 rows of results. A warp has 16 of them, and four lanes share two.
template <class T, int Columns>
struct GroupSums {
  static_assert(Columns % kStripWidth == 0 && Columns <= 256);
  static constexpr int kCount = Columns / 2;

  f32 at[kCount];

  TS_INLINE GroupSums() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = 0;
  }

  /// Within a warp's 16 rows, the elements lie as those of mma.sync do.
  TS_INLINE static int half_of(int i) { return Sums::half_of(i); }
  TS_INLINE static int first_row_of_warp() { return threadIdx.x / kWarp % kGroupWarps * 16; }
  TS_INLINE static int row_in_warp(int half) { return threadIdx.x % kWarp / 4 + 8 * half; }
  TS_INLINE static int row_of(int half) { return first_row_of_warp() + row_in_warp(half); }
  TS_INLINE static int column_of(int i) { return Sums::column_of(i); }

  /// One step of the product of the rows from `top` on. Unless it `adds`, it replaces the sums.
  template <class Left, class Right>
  TS_INLINE void multiply(Left left, int top, Right right, int depth, bool adds = true) {
    const u64 a = left.descriptor(top, depth);
    const u64 b = right.descriptor(0, depth);
    TS_WGMMA(64, 32, "%33, %34, p, 1, 1, %35, %36", TS_FROM_SHARED)
    TS_WGMMA(128, 64, "%65, %66, p, 1, 1, %67, %68", TS_FROM_SHARED)
    TS_WGMMA(192, 96, "%97, %98, p, 1, 1, %99, %100", TS_FROM_SHARED)
    TS_WGMMA(256, 128, "%129, %130, p, 1, 1, %131, %132", TS_FROM_SHARED)
  }

  /// Adds one step, whose left operand is four words of what round_into() has made.
  template <class Right>
  TS_INLINE void multiply(const u32* a, Right right, int depth) {
    constexpr bool adds = true;
    const u64 b = right.descriptor(0, depth);
    TS_WGMMA(64, 32, "{%33, %34, %35, %36}, %37, p, 1, 1, %38", TS_FROM_REGISTERS)
    TS_WGMMA(128, 64, "{%65, %66, %67, %68}, %69, p, 1, 1, %70", TS_FROM_REGISTERS)
    TS_WGMMA(192, 96, "{%97, %98, %99, %100}, %101, p, 1, 1, %102", TS_FROM_REGISTERS)
    TS_WGMMA(256, 128, "{%129, %130, %131, %132}, %133, p, 1, 1, %134", TS_FROM_REGISTERS)
  }

  /// As the left operand of another product. The threads have the right elements already.
  TS_INLINE void round_into(u32 (&words)[kCount / 2]) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) words[i / 2] = round_pair<T>(at[i], at[i + 1]);
  }

  /// Calls epilogue(row, column, pack) for each `Vector` results within the whole matrix. A strip
  /// at a time passes through the warp's own `staging`, so that the epilogue runs along rows.
  template <int Vector, class Epilogue>
  TS_INLINE void deliver(f32* staging, Index top, Index left, Index rows, Index columns,
                         const Epilogue& epilogue) const {
    constexpr u32 kAcross = kStripWidth / Vector;
    // Rows that are written together lie in different banks.
    const auto place = [&](u32 row, u32 column) {
      return staging + row * kStripWidth + (column ^ row % 4 * 8);
    };
    top += first_row_of_warp();
#pragma unroll
    for (int strip = 0; strip < Columns / kStripWidth; ++strip, left += kStripWidth) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kStripWidth / 2; i += 2) {
        Pack<f32, 2> pair;
        pair.at[0] = at[strip * kStripWidth / 2 + i];
        pair.at[1] = at[strip * kStripWidth / 2 + i + 1];
        pair.store(place(row_in_warp(half_of(i)), column_of(i)));
      }
      __syncwarp();
#pragma unroll 2  // So that the epilogue waits for two of its loads at once.
      for (u32 pack = threadIdx.x % kWarp; pack < 16 * kAcross; pack += kWarp) {
        const int row = pack / kAcross;
        const int column = pack % kAcross * Vector;
        if (top + row >= rows || left + column >= columns) continue;
        epilogue(top + row, left + column, Pack<f32, Vector>::load(place(row, column)));
      }
    }
    __syncwarp();
  }
};

}  // namespace ts
