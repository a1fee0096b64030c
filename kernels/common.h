// What kernels share on every target. Kernels are compiled without any system header.
#pragma once

#ifdef __CUDACC__
#define TS_INLINE __device__ __forceinline__
#else
#define TS_INLINE __attribute__((always_inline)) inline
#endif

namespace ts {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

/// A kernel cannot throw. It notes what went wrong here, and carries on with a harmless value.
/// runtime/launch.h has the other side of this.
struct Fault {
  static constexpr i64 kBadIndex = 1;
  static constexpr i64 kDivisionByZero = 2;

  i64 kind;
  i64 index;
  i64 extent;
};

/// With `Lse` attention's output has one more column, which is the log-sum-exp of each query's
/// scores. A query that sees no key gets zeros, or with `Strict` NaN and a log-sum-exp of -inf.
template <bool Lse, bool Strict>
struct SoftmaxOptions {
  static constexpr bool kLse = Lse;

  template <class V>
  TS_INLINE static V inverse(V total) {
    return Strict ? 1 / total : (total == 0 ? V(0) : 1 / total);
  }

  template <class V>
  TS_INLINE static V log_sum_exp(V peak, V total, V log_of_total) {
    return Strict ? peak + log_of_total : (total == 0 ? V(0) : peak + log_of_total);
  }
};

/// A query that sees no key gets zeros, and a log-sum-exp of -inf.
template <bool Lse>
struct FlexSoftmax : SoftmaxOptions<Lse, true> {
  template <class V>
  TS_INLINE static V inverse(V total) {
    return SoftmaxOptions<Lse, false>::inverse(total);
  }
};

/// Stands for a generated piece that a kernel does not have.
struct Absent {};

template <class Piece>
constexpr bool kIsPresent = true;
template <>
inline constexpr bool kIsPresent<Absent> = false;

/// The generated pieces of attention, which take scalars and vectors alike.
template <class Score, class Limit>
struct AttentionPieces {
  static constexpr bool kChangesScores = kIsPresent<Score>;
  static constexpr bool kLimitsKeys = kIsPresent<Limit>;

  /// Gets a score and its element of the mask, and gives the new score.
  Score score;
  /// Gets a query, and gives the first key that it does not see. That never falls as queries go on.
  Limit key_limit;

  /// How many of the keys that query sees.
  template <class Index>
  TS_INLINE Index visible(Index query, Index keys) const {
    if constexpr (kLimitsKeys) return key_limit(query) < keys ? key_limit(query) : keys;
    return keys;
  }
};

template <class Score, class Limit>
TS_INLINE AttentionPieces<Score, Limit> attention_pieces(Score score, Limit key_limit) {
  return {score, key_limit};
}

/// Threefry-2x32 with 20 rounds, under the key of the first two words.
template <class Word>
TS_INLINE void encipher(Word first, Word second, Word& low, Word& high) {
  constexpr u32 kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const Word schedule[] = {first, second, first ^ second ^ 0x1BD11BDA};
  low += first;
  high += second;
#pragma unroll
  for (u32 round = 1; round <= 20; ++round) {
    const u32 rotation = kRotations[(round - 1) % 8];
    low += high;
    high = (high << rotation | high >> (32 - rotation)) ^ low;
    if (round % 4 != 0) continue;
    low += schedule[round / 4 % 3];
    high += schedule[(round / 4 + 1) % 3] + round / 4;
  }
}

/// Arithmetic on indices, for scalars and vectors alike. Divisors are positive.
namespace index {

/// All bits set where x is negative.
template <class T>
TS_INLINE T sign_of(T x) {
  return x >> (sizeof(T) == 4 ? 31 : 63);
}

template <class A, class B>
TS_INLINE auto mod(A a, B b) {
  const auto rest = a % b;
  return rest + (sign_of(rest) & b);
}

template <class A, class B>
TS_INLINE auto floor_div(A a, B b) {
  return a / b + sign_of(a % b);
}

template <class A, class B>
TS_INLINE auto min(A a, B b) {
  return b + ((a - b) & sign_of(a - b));
}

template <class A, class B>
TS_INLINE auto max(A a, B b) {
  return a - ((a - b) & sign_of(a - b));
}

template <>
TS_INLINE auto min(i64 a, i64 b) {
  return a < b ? a : b;
}

TS_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

}  // namespace index
}  // namespace ts
