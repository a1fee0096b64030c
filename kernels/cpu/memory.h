// How vectors move to and from memory.
#pragma once

#include "kernels/cpu/vector.h"

namespace ts {

// --- What only the CPU's own vectors can do ---

#if defined(__AVX512DQ__) && TS_LANES >= 16
#define TS_NATIVE_LANES 16
#elif defined(__AVX2__) && TS_LANES >= 8
#define TS_NATIVE_LANES 8
#else
#define TS_NATIVE_LANES 0
#endif

#if TS_NATIVE_LANES == 16 && defined(__AVX512BW__) && defined(__AVX512VL__)
#define TS_MASKS_16_BITS 1
#else
#define TS_MASKS_16_BITS 0
#endif

template <class T>
constexpr bool kHasMaskedLoad =
    (sizeof(T) == 4 && TS_NATIVE_LANES != 0) || (sizeof(T) == 2 && TS_MASKS_16_BITS != 0);

#if TS_NATIVE_LANES
template <class T>
using Native = T __attribute__((vector_size(TS_NATIVE_LANES * sizeof(T))));

/// A vector, cut into registers.
template <class T>
union Pieces {
  static constexpr int kCount = kLanes / TS_NATIVE_LANES;

  Vec<T> whole;
  Native<T> at[kCount];
};

TS_INLINE Vec<f32> load_masked(const f32* from, Mask mask) {
  const Pieces<i32> masks{mask};
  Pieces<f32> v{};
#pragma unroll
  for (int i = 0; i < masks.kCount; ++i, from += TS_NATIVE_LANES) {
#if TS_NATIVE_LANES == 16
    v.at[i] = __builtin_ia32_loadups512_mask(from, Native<f32>{},
                                             __builtin_ia32_cvtd2mask512(masks.at[i]));
#else
    v.at[i] = __builtin_ia32_maskloadps256(reinterpret_cast<const Native<f32>*>(from), masks.at[i]);
#endif
  }
  return v.whole;
}

#if TS_MASKS_16_BITS
TS_INLINE Vec<i16> load_masked(const i16* from, Mask mask) {
  const Pieces<i32> masks{mask};
  Pieces<i16> v{};
#pragma unroll
  for (int i = 0; i < masks.kCount; ++i, from += TS_NATIVE_LANES) {
    v.at[i] =
        __builtin_ia32_loaddquhi256_mask(reinterpret_cast<const Native<i16>*>(from), Native<i16>{},
                                         __builtin_ia32_cvtd2mask512(masks.at[i]));
  }
  return v.whole;
}
#endif

/// Out of range, the instruction gives the lowest integer by itself.
TS_INLINE Vec<i32> truncate(Vec<f32> values) {
  const Pieces<f32> v{values};
  Pieces<i32> whole{};
#pragma unroll
  for (int i = 0; i < v.kCount; ++i) {
#if TS_NATIVE_LANES == 16
    constexpr int kCurrentRounding = 4;
    whole.at[i] =
        __builtin_ia32_cvttps2dq512_mask(v.at[i], Native<i32>{}, 0xFFFF, kCurrentRounding);
#else
    whole.at[i] = __builtin_ia32_cvttps2dq256(v.at[i]);
#endif
  }
  return whole.whole;
}

TS_INLINE void store_masked(f32* to, Vec<f32> values, Mask mask) {
  const Pieces<i32> masks{mask};
  const Pieces<f32> v{values};
#pragma unroll
  for (int i = 0; i < masks.kCount; ++i, to += TS_NATIVE_LANES) {
#if TS_NATIVE_LANES == 16
    __builtin_ia32_storeups512_mask(to, v.at[i], __builtin_ia32_cvtd2mask512(masks.at[i]));
#else
    __builtin_ia32_maskstoreps256(reinterpret_cast<Native<f32>*>(to), masks.at[i], v.at[i]);
#endif
  }
}
#endif

// --- Elements in memory ---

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

/// In the high half of each lane. A NaN with a full payload does not survive it.
TS_INLINE Vec<u32> nearest_bf16(Vec<f32> v) {
  const Vec<u32> bits = reinterpret<u32>(v);
  return bits + 0x7FFF + ((bits >> 16) & 1);
}

template <>
struct Format<bf16> {
  using Stored = u16;
  TS_INLINE static Vec<f32> decode(Vec<u16> v) { return reinterpret<f32>(convert<u32>(v) << 16); }
  TS_INLINE static Vec<u16> encode(Vec<f32> v) {
    return convert<u16>(select(as_mask(v != v), splat<u32>(0x7FC0), nearest_bf16(v) >> 16));
  }
};

/// Neighbouring elements as one number, from any address.
template <class T>
TS_INLINE T load_as(const void* from) {
  T whole{};
  __builtin_memcpy(&whole, from, sizeof whole);
  return whole;
}

/// Lane by lane, out of line: for what the CPU has no masked instruction for.
template <class T>
__attribute__((noinline)) void copy_lanes(T* to, const T* from, const Mask& mask) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (mask[lane] != 0) to[lane] = from[lane];
  }
}

template <class T, class Lanes>
TS_INLINE Vec<T> load_bits(const T* from, Lanes lanes) {
  // On a page that is not mapped, even an idle masked load takes hundreds of cycles.
  if (__is_same(Lanes, GuardedLanes) && !any(lanes.mask())) return 0;
#if TS_NATIVE_LANES
  if constexpr (!Lanes::kAll && sizeof(T) == 4) {
    return reinterpret<T>(load_masked(reinterpret_cast<const f32*>(from), lanes.mask()));
  }
#endif
#if TS_MASKS_16_BITS
  if constexpr (!Lanes::kAll && sizeof(T) == 2) {
    return reinterpret<T>(load_masked(reinterpret_cast<const i16*>(from), lanes.mask()));
  }
#endif
  Vec<T> v = 0;
  if constexpr (Lanes::kFirst != 0) {
    __builtin_memcpy(&v, from, Lanes::kFirst * sizeof(T));
  } else if (all(lanes.mask())) {
    __builtin_memcpy(&v, from, sizeof v);
  } else {
    copy_lanes(reinterpret_cast<T*>(&v), from, lanes.mask());
  }
  return v;
}

template <class T, class Lanes>
TS_INLINE Vec<T> load_bits(const T* from, SpannedLanes<Lanes> lanes) {
  if (lanes.span.has_none(lanes.kCount)) return 0;
  if (lanes.span.has_all(lanes.kCount)) return load_bits(from, lanes.unguarded);
  if constexpr (Lanes::kFirst != 0 && !kHasMaskedLoad<T>) {
    const i64 begin = index::max(lanes.span.begin, i64{0});
    const i64 end = index::max(index::min(lanes.span.end, i64{Lanes::kFirst}), begin);
    T elements[kLanes] = {};
    __builtin_memcpy(elements + begin, from + begin, (end - begin) * sizeof(T));
    return load_as<Vec<T>>(elements);
  }
  return load_bits(from, GuardedLanes(lanes));
}

template <class T, class Lanes>
TS_INLINE void store_bits(T* to, Vec<T> v, Lanes lanes) {
  // AVX2's masked stores are microcoded on some CPUs.
  if constexpr (Lanes::kFirst != 0 && (TS_NATIVE_LANES != 16 || sizeof(T) != 4)) {
    __builtin_memcpy(to, &v, Lanes::kFirst * sizeof(T));
    return;
  }
#if TS_NATIVE_LANES
  if constexpr (!Lanes::kAll && sizeof(T) == 4) {
    return store_masked(reinterpret_cast<f32*>(to), reinterpret<f32>(v), lanes.mask());
  }
#endif
  if (all(lanes.mask())) {
    __builtin_memcpy(to, &v, sizeof v);
  } else {
    copy_lanes(to, reinterpret_cast<const T*>(&v), lanes.mask());
  }
}

template <class T>
using Stored = typename Format<T>::Stored;

/// Consecutive elements. Idle lanes get zero.
template <class T, class Lanes = AllLanes>
TS_INLINE auto load(const T* from, Lanes lanes = {}) {
  return Format<T>::decode(load_bits(reinterpret_cast<const Stored<T>*>(from), lanes));
}

template <class T, class V, class Lanes = AllLanes>
TS_INLINE void store(T* to, V v, Lanes lanes = {}) {
  store_bits(reinterpret_cast<Stored<T>*>(to), Format<T>::encode(v), lanes);
}

/// Starts to fetch a vector, for writing unless it is const. Any address will do.
template <class T>
TS_INLINE void prefetch(T* place) {
#pragma unroll
  for (int at = 0; at < kLanes; at += 64 / sizeof(T))
    __builtin_prefetch(place + at, !__is_const(T));
}

/// One element, in every lane.
template <class T, class Lanes = AllLanes>
TS_INLINE auto load_one(const T* from, Lanes lanes = {}) {
  const auto* stored = reinterpret_cast<const Stored<T>*>(from);
  return Format<T>::decode(splat<Stored<T>>(any(lanes.mask()) ? *stored : 0));
}

template <class T, class V, class Lanes = AllLanes>
TS_INLINE void store_one(T* to, V v, Lanes lanes = {}) {
  if (any(lanes.mask())) *reinterpret_cast<Stored<T>*>(to) = Format<T>::encode(v)[0];
}

/// For a loop over lanes. Given the vector itself, Clang would write it to memory in every turn.
template <class T>
struct Elements {
  TS_INLINE explicit Elements(Vec<T> v) { __builtin_memcpy(at, &v, sizeof v); }

  T at[kLanes];
};

/// Calls `visit` with the number of each lane that is at work, in order.
template <class Lanes, class Visit>
TS_INLINE void for_lanes(Lanes lanes, Visit visit) {
  const Elements active(lanes.mask());
  for (int lane = 0; lane < (Lanes::kFirst != 0 ? Lanes::kFirst : kLanes); ++lane) {
    if (Lanes::kFirst != 0 || active.at[lane] != 0) visit(lane);
  }
}

template <class T, class Lanes>
TS_INLINE auto gather(const T* base, Vec<i64> offsets, Lanes lanes) {
  const auto* stored = reinterpret_cast<const Stored<T>*>(base);
  Vec<Stored<T>> v = 0;
  if (all(lanes.mask())) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) v[lane] = stored[offsets[lane]];
  } else {
    const Elements places(offsets);
    Elements found(v);
    for_lanes(lanes, [&](int lane) TS_LAMBDA { found.at[lane] = stored[places.at[lane]]; });
    v = load_as<Vec<Stored<T>>>(found.at);
  }
  return Format<T>::decode(v);
}

/// Every second element, from two vectors. The second ends with the last element that is wanted.
template <class T, class Lanes, int... Lane>
TS_INLINE auto load_even(const T* from, Lanes lanes, Sequence<int, Lane...> /*numbers*/) {
  const auto half = [&](const T* start, Mask wanted) TS_LAMBDA {
    if constexpr (Lanes::kAll) return load(start);
    return load(start, GuardedLanes{{wanted}});
  };
  const Mask mask = lanes.mask();
  return __builtin_shufflevector(
      half(from, __builtin_shufflevector(mask, Mask{}, (Lane % 2 == 0 ? Lane / 2 : kLanes)...)),
      half(from + kLanes - 1, __builtin_shufflevector(
                                  mask, Mask{}, (Lane % 2 == 1 ? (kLanes + Lane) / 2 : kLanes)...)),
      (2 * Lane < kLanes ? 2 * Lane : 2 * Lane + 1)...);
}

/// Evenly spaced elements.
template <class T, class Lanes>
TS_INLINE auto load_spaced(const T* from, i64 stride, Lanes lanes) {
  if constexpr (Lanes::kAll || kHasMaskedLoad<T>) {
    if (__builtin_constant_p(stride) && stride == 2) return load_even(from, lanes, LaneSequence{});
  }
  if constexpr (Lanes::kFirst == 0) return gather(from, lane_numbers() * stride, lanes);
  Vec<Stored<T>> v = 0;
#pragma unroll
  for (int lane = 0; lane < Lanes::kFirst; ++lane)
    v[lane] = reinterpret_cast<const Stored<T>*>(from)[lane * stride];
  return Format<T>::decode(v);
}

template <class T, class Lanes>
TS_INLINE auto load_spaced(const T* from, i64 stride, SpannedLanes<Lanes> lanes) {
  if (lanes.span.has_none(lanes.kCount)) return decltype(load(from)){};
  if (lanes.span.has_all(lanes.kCount)) return load_spaced(from, stride, lanes.unguarded);
  return load_spaced(from, stride, GuardedLanes(lanes));
}

template <int Times, class V, int... Lane>
TS_INLINE V repeat_lanes(V v, Sequence<int, Lane...> /*numbers*/) {
  return __builtin_shufflevector(v, v, (Lane / Times)...);
}

/// Consecutive elements, each for that many steps of a loop which is at `position`.
template <int Times, class T, class Lanes>
TS_INLINE auto load_repeated(const T* from, i64 position, Lanes lanes) {
  if (const i64 phase = position & (Times - 1); Lanes::kFirst == 0 || phase != 0)
    return gather(from, (lane_numbers() + phase) / Times, lanes);
  Vec<Stored<T>> v = 0;
  __builtin_memcpy(&v, from, (Lanes::kFirst + Times - 1) / Times * sizeof(T));
  return Format<T>::decode(repeat_lanes<Times>(v, LaneSequence{}));
}

template <int Times, class T, class Lanes>
TS_INLINE auto load_repeated(const T* from, i64 position, SpannedLanes<Lanes> lanes) {
  if (lanes.span.has_none(lanes.kCount)) return decltype(load(from)){};
  if (lanes.span.has_all(lanes.kCount))
    return load_repeated<Times>(from, position, lanes.unguarded);
  return load_repeated<Times>(from, position, GuardedLanes(lanes));
}

/// Stores lane after lane, so that of equal offsets the last wins.
template <class T, class V, class Lanes>
TS_INLINE void scatter(T* base, Vec<i64> offsets, V v, Lanes lanes) {
  const Elements places(offsets);
  const Elements encoded(Format<T>::encode(v));
  for_lanes(lanes, [&](int lane) TS_LAMBDA {
    reinterpret_cast<Stored<T>*>(base)[places.at[lane]] = encoded.at[lane];
  });
}

template <class T, class V, class Lanes>
TS_INLINE void store_spaced(T* to, i64 stride, V v, Lanes lanes) {
  if constexpr (Lanes::kFirst == 0) return scatter(to, lane_numbers() * stride, v, lanes);
  const auto encoded = Format<T>::encode(v);
#pragma unroll
  for (int lane = 0; lane < Lanes::kFirst; ++lane)
    reinterpret_cast<Stored<T>*>(to)[lane * stride] = encoded[lane];
}

/// Combines lane after lane into memory, so that equal offsets all count.
template <class T, class V, class Lanes, class Combine>
TS_INLINE void scatter(T* base, Vec<i64> offsets, V v, Lanes lanes, Combine combine) {
  const Elements places(offsets);
  const Elements terms(v);
  for_lanes(lanes, [&](int lane) TS_LAMBDA {
    T* place = base + places.at[lane];
    store_one(place, combine(load_one(place), V(terms.at[lane])));
  });
}

}  // namespace ts
