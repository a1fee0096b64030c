// A stable sort of one row of keys.
#pragma once

#include "kernels/cpu/loops.h"

namespace ts {

struct Ranked {
  i64 key;
  i64 position;
};

/// Keeps the lowest `count` of the keys in order. Most keys of a long row cost one comparison.
inline void insert_lowest(const i64* keys, i64 extent, Ranked* best, i64 count) {
  for (i64 position = 0; position < extent; ++position) {
    const i64 key = keys[position];
    i64 slot = position;
    if (slot >= count) {
      slot = count - 1;
      if (key >= best[slot].key) continue;
    }
    for (; slot > 0 && key < best[slot - 1].key; --slot) best[slot] = best[slot - 1];
    best[slot] = {key, position};
  }
}

/// Without a branch on the keys, which no predictor could guess.
inline void merge(const Ranked* left, const Ranked* middle, const Ranked* end, Ranked* to) {
  const Ranked* right = middle;
  while (left != middle && right != end) {
    const bool takes_right = right->key < left->key;
    *to++ = *(takes_right ? right : left);
    right += takes_right ? 1 : 0;
    left += takes_right ? 0 : 1;
  }
  while (left != middle) *to++ = *left++;
  while (right != end) *to++ = *right++;
}

/// Elements, and room for as many. A pass moves them from the one to the other.
struct Sorter {
  Ranked* items;
  Ranked* spare;

  void swap() { *this = {spare, items}; }

  void sort_by_merging(i64 size) {
    constexpr i64 kFirstRun = 4;
    for (i64 next = 1; next < size; ++next) {
      const Ranked item = items[next];
      i64 slot = next;
      for (; slot % kFirstRun != 0 && item.key < items[slot - 1].key; --slot)
        items[slot] = items[slot - 1];
      items[slot] = item;
    }
    for (i64 run = kFirstRun; run < size; run *= 2, swap()) {
      for (i64 begin = 0; begin < size; begin += 2 * run) {
        merge(items + begin, items + index::min(begin + run, size),
              items + index::min(begin + 2 * run, size), spare + begin);
      }
    }
  }

  /// One pass for each digit in which the keys differ, from the lowest.
  template <int kBits>
  void sort_by_digits(i64 size) {
    constexpr u64 kDigits = u64{1} << kBits;
    i64 lowest = items[0].key;
    for (i64 i = 1; i < size; ++i) lowest = index::min(lowest, items[i].key);
    const auto excess = [&](i64 i) {
      return static_cast<u64>(items[i].key) - static_cast<u64>(lowest);
    };
    u64 varying = 0;
    for (i64 i = 0; i < size; ++i) varying |= excess(i);
    for (; varying != 0; swap()) {
      const int shift = __builtin_ctzll(varying);
      varying &= ~((kDigits - 1) << shift);
      i64 starts[kDigits + 1] = {};
      for (i64 i = 0; i < size; ++i) ++starts[(excess(i) >> shift) % kDigits + 1];
      for (u64 digit = 1; digit < kDigits; ++digit) starts[digit] += starts[digit - 1];
      for (i64 i = 0; i < size; ++i) spare[starts[(excess(i) >> shift) % kDigits]++] = items[i];
    }
  }

  void sort(i64 size) {
    constexpr i64 kFewestByBytes = 256;
    constexpr i64 kMostByBytes = 8192;
    if (size < kFewestByBytes) {
      sort_by_merging(size);
    } else if (size <= kMostByBytes) {
      sort_by_digits<8>(size);
    } else {
      sort_by_digits<11>(size);
    }
  }

  /// Sorts some of the keys, among which are the lowest `count`. Whenever it holds twice as many,
  /// it drops the higher half, and with it all later keys that are no lower.
  void sort_lowest(const i64* keys, i64 extent, i64 count) {
    const i64 most = 8 * count <= extent ? 2 * count : extent;
    i64 size = 0;
    for (; size < most; ++size) items[size] = {keys[size], size};
    sort(size);
    for (i64 position = size; position < extent; sort(size)) {
      const i64 bound = items[count - 1].key;
      for (size = count; size < most && position < extent; ++position) {
        if (keys[position] < bound) items[size++] = {keys[position], position};
      }
    }
  }
};

/// Replaces the first of the keys with the positions of the lowest `count`. After the keys comes
/// room for twice as many Ranked.
inline void sort(i64* keys, i64 extent, i64 count) {
  constexpr i64 kMostInserted = 64;
  if (count == 0) return;
  auto* room = reinterpret_cast<Ranked*>(keys + extent);
  Sorter sorter{room, room + extent};
  if (count <= kMostInserted && 4 * count <= extent) {
    insert_lowest(keys, extent, sorter.items, count);
  } else {
    sorter.sort_lowest(keys, extent, count);
  }
  for (i64 rank = 0; rank < count; ++rank) keys[rank] = sorter.items[rank].position;
}

}  // namespace ts
