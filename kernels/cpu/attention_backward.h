// Attention's three gradients in one pass, which computes each block of weights again from the
// log-sum-exp. Each lane is a key.
//
// A task takes keys a turn at a time, and passes all the queries by them. That completes the
// gradients of those keys and their values, and adds to the task's own gradient of the queries.
#pragma once

#include "kernels/cpu/score_rule.h"

namespace ts {

template <class T, class S>
struct AttentionBackward {
  Matrix<S> query;
  Matrix<S> key;
  Matrix<S> value;
  Matrix<S> cotangent;  ///< Of the output.
  Matrix<T> lse;
  Matrix<T> shift;  ///< What the softmax takes off the cotangent of each weight in a row.
  i64 queries;
  i64 keys;
  i64 key_width;
  i64 value_width;
  i64 width;  ///< The greater of those two.
  i64 parts;
  T scale;
};

/// Something that leads to the scores, and its like that leads to their cotangents. An array with a
/// variable index would keep the compiler from seeing the constants around it.
template <class T>
struct Sides {
  T* for_scores;
  T* for_cotangents;

  TS_INLINE T* operator[](int side) const { return side == 0 ? for_scores : for_cotangents; }
};

/// One thread's memory. The emitter lays it out.
template <class T>
struct BackwardScratch {
  Sides<T> rows;     ///< A block's scaled queries, and the cotangents of their outputs.
  Sides<T> columns;  ///< A turn's keys and values, as panels with one of them in each lane.
  Sides<T> tiles;    ///< A panel's weights, and the cotangents of its scores.
  Sides<T> sums;     ///< The gradients of the `columns`, in their layout.
  T* slopes;         ///< Null if they are all 1.
  i32* notes;
  T* of_scores;     ///< Of a block and a whole turn, side by side.
  T* keys;          ///< The turn's scaled keys again, as panels with one of them in each row.
  T* of_queries;    ///< In panels like those.
  T* upright;       ///< A panel of `sums`, with a row for each key.
  i64 row_stride;   ///< Of `rows` and `upright`.
  i64 turn_stride;  ///< Of `of_scores`.
};

/// The tiles of `Shape::ForKeys` go along the widths, and those of `ForValues` along the queries.
template <class Shape, int Turn, class T, class S, class Rule>
class BackwardPart {
 public:
  TS_INLINE BackwardPart(const AttentionBackward<T, S>& in, const BlockTable& table, Rule rule,
                         const BackwardScratch<T>& scratch)
      : in_(in), table_(table), rule_(rule), scratch_(scratch) {}

  /// The result has each part's gradient of the queries, and below them those of keys and values.
  template <class Epilogue>
  TS_INLINE void run(i64 block_queries, i64 part, Epilogue epilogue) {
    fill_with_zeros(scratch_.of_queries, index::ceil_div(in_.width, kWidth) * kWidth * in_.queries);
    for (i64 first = part * Turn; first < in_.keys; first += in_.parts * Turn) {
      turn_ = Range{0, in_.keys}.part(first, Turn);
      start_turn();
      table_.for_each_range(in_.queries, block_queries, turn_,
                            [&](Range block) TS_LAMBDA { add_block(block); });
      finish_turn(epilogue);
    }
    for (i64 column = 0; column < in_.width; column += kWidth) {
      epilogue(Tile<T>{scratch_.of_queries + column * in_.queries, kWidth, part * in_.queries,
                       (part + 1) * in_.queries, column, index::min(column + kWidth, in_.width)});
    }
  }

 private:
  using AlongWidth = typename Shape::ForKeys;
  using AlongQueries = typename Shape::ForValues;
  static constexpr i64 kWidth = Shape::kWidth;
  static constexpr int kScores = 0;
  static constexpr int kCotangents = 1;

  TS_INLINE i64 width_of(int side) const {
    return in_.key_width + side * (in_.value_width - in_.key_width);
  }
  TS_INLINE T* panel_of(T* panels, Range keys) const {
    return panels + (keys.first - turn_.first) * in_.width;
  }

  /// Into rows of whole vectors.
  TS_INLINE static void copy(Matrix<S> from, i64 rows, i64 columns, T factor, T* to, i64 stride,
                             i64 padded) {
    pack(from, rows, columns, to, stride, padded);
    if (factor == 1) return;
    for (i64 row = 0; row < rows; ++row) {
#pragma unroll 4
      for (i64 i = 0; i < padded; i += kLanes)
        store(to + row * stride + i, load(to + row * stride + i) * factor);
    }
  }

  TS_INLINE void start_turn() {
    for (i64 first = turn_.first; first < turn_.last; first += kWidth) {
      const Range keys = turn_.part(first, kWidth);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const Matrix<S> source = side == kScores ? in_.key : in_.value;
        pack(source.from(first, 0).transposed(), width_of(side), keys.count(),
             panel_of(scratch_.columns[side], keys), kWidth);
        fill_with_zeros(panel_of(scratch_.sums[side], keys), in_.width * kWidth);
      }
    }
    for (i64 column = 0; column < in_.key_width; column += kWidth) {
      copy(in_.key.from(turn_.first, column), turn_.count(),
           index::min(in_.key_width - column, kWidth), in_.scale, scratch_.keys + column * Turn,
           kWidth, kWidth);
    }
  }

  template <class Epilogue>
  TS_INLINE void finish_turn(Epilogue epilogue) {
    for (int side = 0; side < 2; ++side) {
      const i64 top = in_.parts * in_.queries + side * in_.keys;
      for (i64 first = turn_.first; first < turn_.last; first += kWidth) {
        const Range keys = turn_.part(first, kWidth);
        pack(Matrix<T>{panel_of(scratch_.sums[side], keys), 1, kWidth}, kWidth, in_.width,
             scratch_.upright, scratch_.row_stride, index::ceil_div(in_.width, kLanes) * kLanes);
        epilogue(Tile<T>{scratch_.upright, scratch_.row_stride, top + keys.first, top + keys.last,
                         0, in_.width});
      }
    }
  }

  /// Queries are scaled as in the forward pass, so that the scores come out the same.
  TS_INLINE void copy_rows(Range block) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Matrix<S> source = side == kScores ? in_.query : in_.cotangent;
      copy(source.from(block.first, 0), block.count(), width_of(side),
           side == kScores ? in_.scale : 1, scratch_.rows[side], scratch_.row_stride,
           index::ceil_div(width_of(side), kLanes) * kLanes);
    }
  }

  /// Spreads the fetching of the next block over this one's panels.
  TS_INLINE void prefetch_after(Range block, i64 panel) const {
    const i64 share = index::ceil_div(block.count(), Turn / kWidth);
    const Range rows = Range{0, in_.queries}.part(block.last + panel * share, share);
    prefetch_rows(in_.query.from(rows.first, 0), rows.count(), in_.key_width);
    prefetch_rows(in_.cotangent.from(rows.first, 0), rows.count(), in_.value_width);
  }

  TS_INLINE void add_block(Range block) {
    Range seen{turn_.last, turn_.first};  // From the first panel that a query sees to the last.
    for (i64 first = turn_.first; first < turn_.last; first += kWidth) {
      const Range keys = turn_.part(first, kWidth);
      const Visibility<Shape> visibility(table_, rule_.see, block, keys, scratch_.notes);
      const Range queries = visibility.rows();
      T* const of_scores = scratch_.of_scores + (first - turn_.first);
      for (i64 row = 0; queries.count() < block.count() && row < block.count(); ++row)
        fill_with_zeros(of_scores + row * scratch_.turn_stride, kWidth);
      if (queries.is_empty()) continue;
      if (seen.is_empty()) copy_rows(block);
      seen = {index::min(seen.first, first), keys.last};
      prefetch_after(block, (first - turn_.first) / kWidth);
      add_panel(visibility, keys, queries.first - block.first, of_scores);
    }
    if (seen.is_empty()) return;
    const i64 skipped = seen.first - turn_.first;
    for (i64 column = 0; column < in_.key_width; column += kWidth) {
      multiply_panel<AlongQueries>(
          engine_, block.count(), Matrix<T>{scratch_.of_scores + skipped, scratch_.turn_stride, 1},
          scratch_.keys + column * Turn + skipped * kWidth, seen.count(),
          scratch_.of_queries + column * in_.queries + block.first * kWidth, true);
    }
  }

  /// The first of the block's queries are `skipped`. The two sides share the code of each product.
  TS_INLINE void add_panel(const Visibility<Shape>& visibility, Range keys, i64 skipped,
                           T* of_scores) {
    const Range queries = visibility.rows();
    const auto rows = [&](int side) TS_LAMBDA {
      return Matrix<T>{scratch_.rows[side], scratch_.row_stride, 1}.from(skipped, 0);
    };
    for (int side = 0; side < 2; ++side) {
      multiply_panel<AlongWidth>(engine_, queries.count(), rows(side),
                                 panel_of(scratch_.columns[side], keys), width_of(side),
                                 scratch_.tiles[side], false);
    }
    rule_.change(scratch_.tiles[kScores], scratch_.slopes, queries, keys);
    visibility.hide(scratch_.tiles[kScores]);
    pull_through_softmax(queries, of_scores + skipped * scratch_.turn_stride);
    for (int side = 0; side < 2; ++side) {
      multiply_panel<AlongQueries>(engine_, width_of(side), rows(side).transposed(),
                                   scratch_.tiles[1 - side], queries.count(),
                                   panel_of(scratch_.sums[side], keys), true);
    }
  }

  /// Turns scores into weights, and the cotangents of the weights into those of the scores.
  TS_INLINE void pull_through_softmax(Range queries, T* of_scores) {
#pragma unroll(Shape::kVectors < 3 ? 2 : 1)
    for (i64 row = 0; row < queries.count(); ++row) {
      const T lse = *in_.lse.at(queries.first + row, 0);
      const T shift = *in_.shift.at(queries.first + row, 0);
#pragma unroll
      for (i64 lane = 0; lane < kWidth; lane += kLanes) {
        const i64 i = row * kWidth + lane;
        const Vec<T> score = load(scratch_.tiles[kScores] + i);
        const Vec<T> weight = exp_of_negative(score - lse);
        Vec<T> cotangent = weight * (load(scratch_.tiles[kCotangents] + i) - shift);
        if (scratch_.slopes != nullptr)  // That of a hidden score need not be finite.
          cotangent = score == kNoScore<T> ? splat<T>(0) : cotangent * load(scratch_.slopes + i);
        store(scratch_.tiles[kScores] + i, weight);
        store(scratch_.tiles[kCotangents] + i, cotangent);
        store(of_scores + row * scratch_.turn_stride + lane, cotangent);
      }
    }
  }

  const AttentionBackward<T, S> in_;
  const BlockTable table_;
  Rule rule_;
  const BackwardScratch<T> scratch_;
  typename Shape::Engine engine_;
  Range turn_{};
};

template <class Shape, int Turn, class T, class S, class Rule, class Epilogue>
TS_INLINE void attention_backward(const AttentionBackward<T, S>& in, const BlockTable& table,
                                  Rule rule, i64 block_queries, i64 part,
                                  const BackwardScratch<T>& scratch, Epilogue epilogue) {
  BackwardPart<Shape, Turn, T, S, Rule>(in, table, rule, scratch)
      .run(block_queries, part, epilogue);
}

}  // namespace ts
