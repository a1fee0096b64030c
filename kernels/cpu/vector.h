// Vectors, masks, and how they move to and from memory. The source that includes this defines
// TS_LANES; vectors of every element type have that many lanes.
#pragma once

#include "kernels/common.h"

#define TS_LAMBDA __attribute__((always_inline))

namespace ts {

constexpr int kLanes = TS_LANES;

template <class T>
using Vec = T __attribute__((ext_vector_type(kLanes)));

/// A vector of bool: each lane is 0 or -1.
using Mask = Vec<i32>;

template <class T>
constexpr bool kIsFloat = __is_floating_point(T);

/// The integer with as many bits as T.
template <int Bytes>
struct IntegerOf;
// clang-format off
template <> struct IntegerOf<1> { using Type = i8; };
template <> struct IntegerOf<2> { using Type = i16; };
template <> struct IntegerOf<4> { using Type = i32; };
template <> struct IntegerOf<8> { using Type = i64; };
// clang-format on
template <class T>
using Bits = typename IntegerOf<sizeof(T)>::Type;

template <class T, T... Values>
struct Sequence {};
using LaneSequence = __make_integer_seq<Sequence, int, kLanes>;

template <class T>
TS_INLINE Vec<T> splat(T value) {
  return value;
}

template <class To, class From>
TS_INLINE Vec<To> convert(Vec<From> v) {
  return __builtin_convertvector(v, Vec<To>);
}

template <class To, class From>
TS_INLINE Vec<To> reinterpret(Vec<From> v) {
  return __builtin_bit_cast(Vec<To>, v);
}

template <class T, int... Lane>
TS_INLINE Vec<T> numbered(Sequence<int, Lane...> /*lanes*/) {
  return Vec<T>{T(Lane)...};
}

/// 0, 1, 2, ...
template <class T = i64>
TS_INLINE Vec<T> lane_numbers() {
  return numbered<T>(LaneSequence{});
}

/// The result of comparing vectors of any type, as a Mask.
template <class Comparison>
TS_INLINE Mask as_mask(Comparison holds) {
  return __builtin_convertvector(holds, Mask);
}

template <class T>
TS_INLINE Vec<T> select(Mask condition, Vec<T> chosen, Vec<T> otherwise) {
  return convert<Bits<T>>(condition) != 0 ? chosen : otherwise;
}

TS_INLINE bool any(Mask mask) { return __builtin_reduce_or(mask) != 0; }
TS_INLINE bool all(Mask mask) { return __builtin_reduce_and(mask) != 0; }

// --- Which lanes are at work ---

/// Every lane. `Slot` tells the vectors of an unrolled loop apart.
template <int Slot = 0>
struct AllLanes {
  static constexpr int kSlot = Slot;
  static constexpr bool kAll = true;
  TS_INLINE static Mask mask() { return -1; }
};

/// The lanes of a loop's tail, or those that pass a guard. The others touch no memory.
struct SomeLanes {
  static constexpr int kSlot = 0;
  static constexpr bool kAll = false;
  TS_INLINE Mask mask() const { return active; }

  Mask active;
};

TS_INLINE SomeLanes first_lanes(i64 count) { return {lane_numbers<i32>() < i32(count)}; }

template <class Lanes>
TS_INLINE SomeLanes guarded(Lanes lanes, Mask guard) {
  return {lanes.mask() & guard};
}

// --- Elements in memory ---

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

/// How an element in memory becomes a lane, and back.
template <class T>
struct Format {
  using Stored = T;
  TS_INLINE static Vec<T> decode(Vec<T> v) { return v; }
  TS_INLINE static Vec<T> encode(Vec<T> v) { return v; }
};

template <>
struct Format<bool> {
  using Stored = u8;
  TS_INLINE static Mask decode(Vec<u8> v) { return as_mask(v != 0); }
  TS_INLINE static Vec<u8> encode(Mask v) { return convert<u8>(v & 1); }
};

template <>
struct Format<f16> {
  using Stored = u16;
  TS_INLINE static Vec<f32> decode(Vec<u16> v) { return convert<f32>(reinterpret<_Float16>(v)); }
  TS_INLINE static Vec<u16> encode(Vec<f32> v) { return reinterpret<u16>(convert<_Float16>(v)); }
};

template <>
struct Format<bf16> {
  using Stored = u16;
  TS_INLINE static Vec<f32> decode(Vec<u16> v) { return reinterpret<f32>(convert<u32>(v) << 16); }
  TS_INLINE static Vec<u16> encode(Vec<f32> v) {
    const Vec<u32> bits = reinterpret<u32>(v);
    const Vec<u32> nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    return convert<u16>(select(as_mask(v != v), splat<u32>(0x7FC0), nearest_even));
  }
};

/// Lane by lane, out of line: for what the CPU has no masked instruction for.
template <class T>
__attribute__((noinline)) void copy_lanes(T* to, const T* from, const Mask& mask) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (mask[lane] != 0) to[lane] = from[lane];
  }
}

template <class T, class Lanes>
TS_INLINE Vec<T> load_bits(const T* from, Lanes lanes) {
  Vec<T> v = 0;
  if constexpr (!Lanes::kAll && sizeof(T) == 4) {
#if defined(__AVX512DQ__) && TS_LANES == 16
    return reinterpret<T>(
        Vec<f32>(__builtin_ia32_loadups512_mask(reinterpret_cast<const f32*>(from), Vec<f32>(0),
                                                __builtin_ia32_cvtd2mask512(lanes.mask()))));
#elif defined(__AVX2__) && TS_LANES == 8
    using Native = f32 __attribute__((vector_size(32)));
    return reinterpret<T>(Vec<f32>(
        __builtin_ia32_maskloadps256(reinterpret_cast<const Native*>(from), lanes.mask())));
#endif
  }
  if (all(lanes.mask())) {
    __builtin_memcpy(&v, from, sizeof v);
  } else {
    copy_lanes(reinterpret_cast<T*>(&v), from, lanes.mask());
  }
  return v;
}

template <class T, class Lanes>
TS_INLINE void store_bits(T* to, Vec<T> v, Lanes lanes) {
  if constexpr (!Lanes::kAll && sizeof(T) == 4) {
#if defined(__AVX512DQ__) && TS_LANES == 16
    __builtin_ia32_storeups512_mask(reinterpret_cast<f32*>(to), reinterpret<f32>(v),
                                    __builtin_ia32_cvtd2mask512(lanes.mask()));
    return;
#elif defined(__AVX2__) && TS_LANES == 8
    using Native = f32 __attribute__((vector_size(32)));
    __builtin_ia32_maskstoreps256(reinterpret_cast<Native*>(to), lanes.mask(), reinterpret<f32>(v));
    return;
#endif
  }
  if (all(lanes.mask())) {
    __builtin_memcpy(to, &v, sizeof v);
  } else {
    copy_lanes(to, reinterpret_cast<const T*>(&v), lanes.mask());
  }
}

template <class T>
using Stored = typename Format<T>::Stored;

/// Consecutive elements. Idle lanes get zero.
template <class T, class Lanes = AllLanes<>>
TS_INLINE auto load(const T* from, Lanes lanes = {}) {
  return Format<T>::decode(load_bits(reinterpret_cast<const Stored<T>*>(from), lanes));
}

template <class T, class V, class Lanes = AllLanes<>>
TS_INLINE void store(T* to, V v, Lanes lanes = {}) {
  store_bits(reinterpret_cast<Stored<T>*>(to), Format<T>::encode(v), lanes);
}

/// One element, in every lane.
template <class T, class Lanes = AllLanes<>>
TS_INLINE auto load_one(const T* from, Lanes lanes = {}) {
  const auto* stored = reinterpret_cast<const Stored<T>*>(from);
  return Format<T>::decode(splat<Stored<T>>(any(lanes.mask()) ? *stored : 0));
}

template <class T, class V, class Lanes = AllLanes<>>
TS_INLINE void store_one(T* to, V v, Lanes lanes = {}) {
  if (any(lanes.mask())) *reinterpret_cast<Stored<T>*>(to) = Format<T>::encode(v)[0];
}

template <class T, class Lanes>
TS_INLINE auto gather(const T* base, Vec<i64> offsets, Lanes lanes) {
  const auto* stored = reinterpret_cast<const Stored<T>*>(base);
  Vec<Stored<T>> v = 0;
  if (all(lanes.mask())) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) v[lane] = stored[offsets[lane]];
  } else {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lanes.mask()[lane] != 0) v[lane] = stored[offsets[lane]];
    }
  }
  return Format<T>::decode(v);
}

/// Stores lane after lane, so that of equal offsets the last wins.
template <class T, class V, class Lanes>
TS_INLINE void scatter(T* base, Vec<i64> offsets, V v, Lanes lanes) {
  const auto encoded = Format<T>::encode(v);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes.mask()[lane] != 0) reinterpret_cast<Stored<T>*>(base)[offsets[lane]] = encoded[lane];
  }
}

/// Combines lane after lane into memory, so that equal offsets all count.
template <class T, class V, class Lanes, class Combine>
TS_INLINE void scatter(T* base, Vec<i64> offsets, V v, Lanes lanes, Combine combine) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes.mask()[lane] == 0) continue;
    T* place = base + offsets[lane];
    store_one(place, combine(load_one(place), V(v[lane])));
  }
}

}  // namespace ts
