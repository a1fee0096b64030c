// Attention on tensor cores, with an online softmax. Scores never leave the registers, and the next
// keys and values arrive while these are used.
#pragma once

#include "kernels/cuda/score_rule.h"
#include "kernels/cuda/softmax.h"

namespace ts {

/// A block's queries, `WarpQueries` for each warp.
template <class T, class Softmax, int Warps, int WarpQueries, int Keys, int KeyWidth,
          int ValueWidth>
class FlashAttention {
 public:
  /// The rule may be Absent. With several splits of the keys, the epilogue gets the rows that
  /// merge_splits() takes.
  template <int Splits, int Vector, class Problem, class Rule, class Epilogue>
  TS_INLINE void run(const Problem& in, const Rule& rule, Index part, Index split,
                     Epilogue epilogue) {
    const Index top = top_from_last<kQueries>(in.query.lines, part);
    const Index keys = in.visible_keys(top + kQueries - 1);
    const Index slab = (keys + Keys * Splits - 1) / (Keys * Splits) * Keys;
    const Index end = index::min(keys, (split + 1) * slab);
    RuledRows<Rule, Warp, kQueries, Keys> ruled(rule, top, split * slab, end);
    const auto start = [&](Index first, int stage) {
      fetch<kThreads>(keys_of(stage), in.key, first, 0);
      fetch<kThreads>(values_of(stage), in.value, first, 0);
    };
    fetch<kThreads>(queries(), in.query, top, 0);
    for_each_stretch(ruled, end, start, [&](Index first, int stage) {
      Scores scores{};
      Warp::template multiply<KeyWidth>(scores, queries(), keys_of(stage));
      finish_scores(scores, in, ruled, top, first);
      turn_into_weights(scores, ruled);
      Warp::weigh(sums_, scores, values_of(stage));
    });

    constexpr int kColumns = ValueWidth + (Splits > 1 ? 2 : int{Softmax::kLse});
    using Out = Results<f32, kQueries, kColumns>;
    store<Out, (Splits > 1)>();
    Out::template deliver<kThreads, Vector>(top, 0, in.query.lines, kColumns, epilogue);
  }

 private:
  using Warp = WarpRows<T, WarpQueries>;
  static constexpr int kThreads = Warps * kWarp;
  static constexpr int kQueries = Warps * WarpQueries;
  static constexpr int kOwnRows = 2 * Warp::kDown;
  using Scores = typename Warp::template Part<Keys>;
  using QueryTile = Tile<T, kQueries, padded_width(KeyWidth)>;
  using KeyTile = Tile<T, Keys, padded_width(KeyWidth)>;
  using ValueTile = Tile<T, Keys, padded_width(ValueWidth)>;

  TS_INLINE static QueryTile queries() { return {shared<T>()}; }
  TS_INLINE static KeyTile keys_of(int stage) {
    return {shared<T>() + QueryTile::kElements +
            stage * (KeyTile::kElements + ValueTile::kElements)};
  }
  TS_INLINE static ValueTile values_of(int stage) {
    return {keys_of(stage).data + KeyTile::kElements};
  }

  template <class Problem, class Ruled>
  TS_INLINE static void finish_scores(Scores& scores, const Problem& in, const Ruled& ruled,
                                      Index top, Index first) {
    const auto query_of = [&](int i, int e) { return top + Warp::row_of(i, e); };
    const auto key_of = [&](int j, int e) { return first + Warp::column_of(j, e); };
    Warp::template each_element<Keys>([&](int i, int j, int e) {
      f32& score = scores[i][j].at[e];
      score = in.masked(score * in.scale, query_of(i, e), key_of(j, e));
      score = ruled.change(score, i, j, e).score;
    });
    if (first + Keys <= in.visible_keys(top)) return;
    Warp::template each_element<Keys>([&](int i, int j, int e) {
      if (key_of(j, e) >= in.visible_keys(query_of(i, e))) scores[i][j].at[e] = -infinity();
    });
  }

  template <class Ruled>
  TS_INLINE void turn_into_weights(Scores& scores, const Ruled& ruled) {
    f32 of_rows[kOwnRows];  // The peaks, and then the decays.
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) of_rows[r] = -infinity();
    Warp::template each_element<Keys>([&](int i, int j, int e) {
      f32& peak = of_rows[Warp::own_row_of(i, e)];
      peak = ::fmaxf(peak, scores[i][j].at[e]);
    });
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) of_rows[r] = rows_[r].raise_peak(highest_of<4>(of_rows[r]));
    Warp::template each_element<Keys>([&](int i, int j, int e) {
      OnlineSoftmax<f32>& row = rows_[Warp::own_row_of(i, e)];
      const f32 weight = row.weight_of(scores[i][j].at[e]);
      row.total += weight;
      scores[i][j].at[e] = weight * ruled.gain(i, j, e);
    });
    Warp::template each_element<ValueWidth>(
        [&](int i, int j, int e) { sums_[i][j].at[e] *= of_rows[Warp::own_row_of(i, e)]; });
  }

  template <class Out, bool IsPartial>
  TS_INLINE void store() {
    f32 factors[kOwnRows];
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
      OnlineSoftmax<f32>& softmax = rows_[r];
      softmax.total = sum_of<4>(softmax.total);
      factors[r] = IsPartial ? 1 : Softmax::inverse(softmax.total);
      const int row = Warp::row_of(r / 2, r % 2 * 2);
      if (lane_in_group() != 0 || !(IsPartial || Softmax::kLse)) continue;
      Out::at(row, ValueWidth) = IsPartial ? softmax.peak : softmax.template log_sum_exp<Softmax>();
      if (IsPartial) Out::at(row, ValueWidth + 1) = softmax.total;
    }
    Warp::template each_element<ValueWidth>([&](int i, int j, int e) {
      const int column = Warp::column_of(j, e);
      if (ValueWidth % 16 != 0 && column >= ValueWidth) return;
      Out::at(Warp::row_of(i, e), column) = sums_[i][j].at[e] * factors[Warp::own_row_of(i, e)];
    });
  }

  typename Warp::template Part<ValueWidth> sums_{};
  /// A lane has two rows of each 16, and a quarter of their totals.
  OnlineSoftmax<f32> rows_[kOwnRows];
};

}  // namespace ts
