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

/// A kernel cannot throw. It notes what went wrong here, and carries on with a harmless value.
/// runtime/launch.h has the other side of this.
struct Fault {
  static constexpr i64 kBadIndex = 1;
  static constexpr i64 kDivisionByZero = 2;

  i64 kind;
  i64 index;
  i64 extent;
};

/// Arithmetic on indices, for scalars and vectors alike. Divisors are positive.
namespace index {

template <class A, class B>
TS_INLINE auto mod(A a, B b) {
  const auto rest = a % b;
  return rest + ((rest >> 63) & b);
}

template <class A, class B>
TS_INLINE auto floor_div(A a, B b) {
  return a / b + ((a % b) >> 63);
}

template <class A, class B>
TS_INLINE auto min(A a, B b) {
  return b + ((a - b) & ((a - b) >> 63));
}

template <class A, class B>
TS_INLINE auto max(A a, B b) {
  return a - ((a - b) & ((a - b) >> 63));
}

template <>
TS_INLINE auto min(i64 a, i64 b) {
  return a < b ? a : b;
}

TS_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

}  // namespace index
}  // namespace ts
