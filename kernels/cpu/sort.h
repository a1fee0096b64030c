// A stable sort of one row of keys.
#pragma once

#include "kernels/cpu/loops.h"

namespace ts {

struct Ranked {
  i64 key;
  i64 position;
};

/// Keeps the lowest `count` of the keys from `begin` up to `end` in order. Most keys of a long row
/// cost one comparison.
inline void insert_lowest(const i64* keys, i64 begin, i64 end, Ranked* best, i64 count) {
  for (i64 position = begin; position < end; ++position) {
    const i64 key = keys[position];
    i64 slot = position - begin;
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

/// Replaces the first of the keys with the positions of the lowest `count`. After the keys comes
/// room for twice as many Ranked.
inline void sort(i64* keys, i64 extent, i64 count) {
  constexpr i64 kMostInserted = 64;
  constexpr i64 kFirstRun = 4;
  if (count == 0) return;
  auto* sorted = reinterpret_cast<Ranked*>(keys + extent);
  if (count <= kMostInserted && 4 * count <= extent) {
    insert_lowest(keys, 0, extent, sorted, count);
  } else {
    for (i64 begin = 0; begin < extent; begin += kFirstRun) {
      insert_lowest(keys, begin, index::min(begin + kFirstRun, extent), sorted + begin, kFirstRun);
    }
    Ranked* spare = sorted + extent;
    for (i64 run = kFirstRun; run < extent; run *= 2) {
      for (i64 begin = 0; begin < extent; begin += 2 * run) {
        merge(sorted + begin, sorted + index::min(begin + run, extent),
              sorted + index::min(begin + 2 * run, extent), spare + begin);
      }
      Ranked* merged = spare;
      spare = sorted;
      sorted = merged;
    }
  }
  for (i64 rank = 0; rank < count; ++rank) keys[rank] = sorted[rank].position;
}

}  // namespace ts
