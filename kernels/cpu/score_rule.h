// What ruled attention and its backward pass share: finding the scores that are worth computing.
//
// Scores are held a register tile wide. Its lanes are queries and its rows keys in the forward
// pass, and the other way round in the backward pass.
#pragma once

#include "kernels/cpu/attention.h"

namespace ts {

struct Range {
  i64 first;
  i64 last;

  TS_INLINE i64 count() const { return last - first; }
  TS_INLINE bool is_empty() const { return last <= first; }
  /// No more than `most` of it, from `start` on.
  TS_INLINE Range part(i64 start, i64 most) const {
    return {start, index::min(start + most, last)};
  }
};

/// The generated pieces. Each gets its memory, and then a Range of rows and one of lanes.
template <class Change, class See>
struct ScoreRule {
  Change change;  ///< Changes the scores in place, and notes the slopes if there are any.
  See see;        ///< Notes whether each score is visible.
};

/// A state for each block of scores. Without `states` there is one block, which the rule decides.
struct BlockTable {
  static constexpr i32 kHidden = 0;
  static constexpr i32 kByRule = 1;

  Matrix<i32> states;
  i64 rows;  ///< Of one block.
  i64 lanes;

  TS_INLINE i32 state(i64 row, i64 lane) const {
    return states.data == nullptr ? kByRule : *states.at(row / rows, lane / lanes);
  }

  /// Whether `test` holds for the states of all those lanes.
  template <class Test>
  TS_INLINE bool holds(i64 row, Range range, Test test) const {
    if (states.data == nullptr) return test(kByRule);
    for (i64 lane = range.first / lanes * lanes; lane < range.last; lane += lanes) {
      if (!test(state(row, lane))) return false;
    }
    return true;
  }

  /// Cuts `count` rows into ranges of at most `step` that lie in one block each, and visits those
  /// that are not hidden from all of the lanes.
  template <class Visit>
  TS_INLINE void for_each_range(i64 count, i64 step, Range range, Visit visit) const {
    const i64 height = states.data == nullptr ? count : rows;
    for (i64 top = 0; top < count; top += height) {
      if (holds(top, range, [](i32 it) { return it == kHidden; })) continue;
      const Range block = Range{0, count}.part(top, height);
      for (i64 row = top; row < block.last; row += step) visit(block.part(row, step));
    }
  }
};

/// Which scores of a register tile are visible, in some rows of one block.
template <class Shape>
class Visibility {
 public:
  /// `notes` has room for all the rows.
  template <class See>
  TS_INLINE Visibility(const BlockTable& table, See see, Range rows, Range lanes, i32* notes)
      : rows_(rows), notes_(notes) {
    constexpr bool kAsks = kIsPresent<See>;
    const auto shows = [](i32 state) {
      return state != BlockTable::kHidden && (!kAsks || state != BlockTable::kByRule);
    };
    is_whole_ = table.holds(rows.first, lanes, shows);
    if (is_whole_) return;

    // Lanes past the end count as hidden.
    i32 states[kWidth];
    const i32 first = table.state(rows.first, lanes.first);
    for (i64 i = 0; i < kWidth; i += kLanes)
      store(states + i, first & Mask(lanes_within(i, lanes.count())));
    if (!table.holds(rows.first, lanes, [&](i32 it) { return it == first; })) {
      for (i64 i = 0; i < lanes.count(); ++i) states[i] = table.state(rows.first, lanes.first + i);
    }
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const Vec<i32> state = load(states + v * i64{kLanes});
      by_rule_[v] = kAsks ? as_mask(state == BlockTable::kByRule) : Mask(0);
      shown_[v] = as_mask(state != BlockTable::kHidden) & ~by_rule_[v];
    }
    if constexpr (kAsks) see(notes, rows, lanes);
    for (; !rows_.is_empty() && !has_any(0); ++rows_.first) notes_ += kWidth;
    while (!rows_.is_empty() && !has_any(rows_.count() - 1)) --rows_.last;
  }

  /// From the first row that has a visible score to the last.
  TS_INLINE Range rows() const { return rows_; }

  template <class T>
  TS_INLINE void hide(T* scores) const {
    if (is_whole_) return;
    for (i64 row = 0; row < rows_.count(); ++row) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        T* place = scores + row * kWidth + v * i64{kLanes};
        store(place, select(visible(row, v), load(place), splat(kNoScore<T>)));
      }
    }
  }

 private:
  static constexpr int kVectors = Shape::kVectors;
  static constexpr i64 kWidth = Shape::kWidth;

  TS_INLINE Mask visible(i64 row, int v) const {
    return as_mask(load(notes_ + row * kWidth + v * i64{kLanes}) != 0) & by_rule_[v] | shown_[v];
  }

  TS_INLINE bool has_any(i64 row) const {
    Mask found = 0;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) found |= visible(row, v);
    return any(found);
  }

  Range rows_;
  const i32* notes_;
  bool is_whole_;
  Mask by_rule_[kVectors] = {};
  Mask shown_[kVectors] = {};
};

template <class T>
TS_INLINE void fill_with_zeros(T* data, i64 count) {
#pragma unroll 4
  for (i64 i = 0; i < count; i += kLanes) store(data + i, splat<T>(0));
}

}  // namespace ts
