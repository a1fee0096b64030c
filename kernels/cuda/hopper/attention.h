// Attention on Hopper. While the tensor cores multiply one block of weights by its values, the
// threads turn the next block of scores into weights.
#pragma once

#include "kernels/cuda/hopper/wgmma.h"
#include "kernels/cuda/softmax.h"

namespace ts {

/// The online softmax of a thread's two rows. It has a quarter of their totals.
class RowPair {
 public:
  TS_INLINE explicit RowPair(f32 unit) : rows_{{unit}, {unit}} {}

  template <class Scores>
  TS_INLINE void turn_into_weights(Scores& scores) {
    f32 highest[2] = {rows_[0].peak, rows_[1].peak};
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i)
      highest[Scores::half_of(i)] = ::fmaxf(highest[Scores::half_of(i)], scores.at[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      decays_[half] = rows_[half].raise_peak(highest_of<4>(highest[half]));
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) {
      OnlineSoftmax<f32>& row = rows_[Scores::half_of(i)];
      scores.at[i] = row.weight_of(scores.at[i]);
      row.total += scores.at[i];
    }
  }

  /// Brings sums of earlier weights to the scale of the latest.
  template <class Totals>
  TS_INLINE void decay(Totals& sums) const {
    scale(sums, decays_);
  }

  template <class Softmax, class Totals>
  TS_INLINE void normalize(Totals& sums) {
#pragma unroll
    for (OnlineSoftmax<f32>& row : rows_) row.total = sum_of<4>(row.total);
    scale(sums, {Softmax::inverse(rows_[0].total), Softmax::inverse(rows_[1].total)});
  }

  /// After normalize().
  template <class Softmax>
  TS_INLINE f32 log_sum_exp(int half) const {
    return rows_[half].log_sum_exp<Softmax>();
  }

 private:
  template <class Totals>
  TS_INLINE static void scale(Totals& sums, const f32 (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < Totals::kCount; ++i) sums.at[i] *= factors[Totals::half_of(i)];
  }

  OnlineSoftmax<f32> rows_[2];
  f32 decays_[2] = {};
};

/// Each consumer has 64 of a tile's queries.
template <class T, int KeyWidth, int ValueWidth, int Consumers, bool TakeTurns, int Keys,
          int Vector>
class HopperAttention {
 public:
  static constexpr int kConsumers = Consumers;
  using Order = Turns<TakeTurns ? Consumers : 1>;

  TS_INLINE int next_in_turn() const { return 0; }

  template <class Softmax, class Problem, class Epilogue>
  TS_INLINE void produce(Softmax /*options*/, const Problem& in, const Mapped& query,
                         const Mapped& key, const Mapped& value, Index part,
                         const Epilogue& /*epilogue*/) {
    const Index top = top_from_last<kQueries>(in.query.lines, part);
    const int end = end_of_keys(in, top);
    if (end == 0) return;
    QueryTile::fetch(queries_.claim(), query, top, 0);
    KeyTile::fetch(keys_.claim(), key, 0, 0);
#pragma unroll 1
    for (int first = 0; first < end; first += Keys) {
      if (first + Keys < end) KeyTile::fetch(keys_.claim(), key, first + Keys, 0);
      ValueTile::fetch(values_.claim(), value, 0, first);
    }
  }

  template <class Softmax, class Problem, class Epilogue>
  TS_INLINE void consume(Softmax /*options*/, const Problem& in, const Mapped& /*query*/,
                         const Mapped& /*key*/, const Mapped& /*value*/, Index part,
                         const Epilogue& epilogue) {
    const Index top_of_tile = top_from_last<kQueries>(in.query.lines, part);
    const int end = end_of_keys(in, top_of_tile);
    const Index top = top_of_tile + consumer_number() * kGroupRows;
    Output output;
    RowPair rows(scales_late(in) ? in.scale : 1);
    if (end > 0) attend(in, top, end, rows, output);
    rows.normalize<Softmax>(output);
    output.template deliver<Vector>(space_.results(), top, 0, in.query.lines, ValueWidth, epilogue);
    if constexpr (Softmax::kLse) {
      // Two of the four lanes that share two rows take one each.
      const int half = threadIdx.x % 4;
      const Index row = top + Output::row_of(half);
      Pack<f32, 1> lse;
      lse.at[0] = half == 0 ? rows.log_sum_exp<Softmax>(0) : rows.log_sum_exp<Softmax>(1);
      if (half < 2 && row < in.query.lines) epilogue(row, ValueWidth, lse);
      __syncwarp();
    }
  }

 private:
  static constexpr int kQueries = Consumers * kGroupRows;
  static constexpr int kColumns = (ValueWidth + kStripWidth - 1) / kStripWidth * kStripWidth;
  static constexpr int kStages = 2;  ///< hopper_attention.cpp counts on it.
  using QueryTile = Strips<kQueries, KeyWidth, true>;
  using KeyTile = Strips<Keys, KeyWidth, true>;
  using ValueTile = Strips<kColumns, Keys, false>;
  using Scores = GroupSums<T, Keys>;
  using Weights = u32[Scores::kCount / 2];
  using Output = GroupSums<T, kColumns>;

  template <class Problem>
  TS_INLINE static int end_of_keys(const Problem& in, Index top) {
    return int(in.visible_keys(top + kQueries - 1));
  }
  /// Whether the scale can wait, and join the factor that the exponential needs anyway.
  template <class Problem>
  TS_INLINE static bool scales_late(const Problem& in) {
    return !decltype(in.pieces)::kChangesScores && in.scale > 0;
  }

  template <class Problem>
  TS_INLINE void attend(const Problem& in, Index top, int end, RowPair& rows, Output& output) {
    const QueryTile queries(queries_.await(), consumer_number() * kGroupRows);
    Scores scores;
    Weights weights;
    u32 keys = keys_.await();
    const auto weigh = [&](int first) {
      pin(scores.at);
      keys_.release();
      finish_scores(scores, in, top, first);
      rows.turn_into_weights(scores);
      pin(scores.at);
      // Without this loop in its way, ptxas would wait for the values before it makes the weights.
      if (first + Keys < end) keys = keys_.await();
    };
    const auto await_values = [&] {
      await_products<0>();
      pin(output.at);
      values_.release();
    };

    Order::take();
    multiply_keys(scores, queries, KeyTile(keys, 0));
    Order::pass();
    await_products<0>();
    weigh(0);
    scores.round_into(weights);
#pragma unroll 1
    for (int first = Keys; first < end; first += Keys) {
      Order::take();
      multiply_keys(scores, queries, KeyTile(keys, 0));
      multiply_values(output, weights);
      Order::pass();
      await_products<1>();
      weigh(first);
      await_values();
      pin(scores.at);
      scores.round_into(weights);
      rows.decay(output);
    }
    queries_.release();
    multiply_values(output, weights);
    await_values();
  }

  TS_INLINE static void multiply_keys(Scores& scores, QueryTile queries, KeyTile keys) {
    pin(scores.at);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < KeyWidth; depth += kGroupStep)
      scores.multiply(queries, 0, keys, depth, depth > 0);
    end_products();
  }

  TS_INLINE void multiply_values(Output& output, Weights& weights) {
    const ValueTile values(values_.await(), 0);
    pin(output.at);
    pin(weights);
    begin_products();
#pragma unroll
    for (int key = 0; key < Keys; key += kGroupStep)
      output.multiply(&weights[key / 4], values, key);
    end_products();
  }

  template <class Problem>
  TS_INLINE static void finish_scores(Scores& scores, const Problem& in, Index top, int first) {
    const auto query_of = [&](int i) { return top + Scores::row_of(Scores::half_of(i)); };
    if (!scales_late(in)) {
#pragma unroll
      for (int i = 0; i < Scores::kCount; ++i)
        scores.at[i] =
            in.masked(scores.at[i] * in.scale, query_of(i), first + Scores::column_of(i));
    }
    if (first + Keys <= in.visible_keys(top)) return;
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) {
      if (Scores::column_of(i) >= int(in.visible_keys(query_of(i))) - first)
        scores.at[i] = -infinity();
    }
  }

  SharedSpace<Consumers> space_;
  Ring<1, QueryTile::kBytes, Consumers> queries_{space_};
  Ring<kStages, KeyTile::kBytes, Consumers> keys_{space_};
  Ring<kStages, ValueTile::kBytes, Consumers> values_{space_};
};

}  // namespace ts
