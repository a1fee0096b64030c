// Attention's backward pass on tensor cores. The weights are computed again from the log-sum-exp.
//
// In one pass a block owns some queries and goes through the keys, and in another it owns some keys
// and goes through the queries. So each gradient has one owner, and its sums have a fixed order.
#pragma once

#include "kernels/cuda/score_rule.h"
#include "kernels/cuda/softmax.h"

namespace ts {

/// What a pass computes.
enum class Gradients : u8 { of_queries, of_keys, of_values, of_keys_and_values };

/// Each operand is a Source with a line for each query, or for each key.
template <class Query, class Key, class Value, class Cotangent, class Lse, class Shift>
struct BackwardProblem {
  f32 scale;
  Query query;
  Key key;
  Value value;
  Cotangent cotangent;
  Lse lse;
  Shift shift;
};

template <class... Operands>
TS_INLINE auto backward_problem(f32 scale, Operands... operands) {
  return BackwardProblem<Operands...>{scale, operands...};
}

/// A block owns `WarpLines` queries or keys for each warp, and takes the others `Step` at a time.
template <class T, Gradients Which, int Warps, int WarpLines, int Step, int KeyWidth,
          int ValueWidth>
class AttentionBackward {
 public:
  /// The epilogue gets rows of the three gradients, which lie one below the other.
  template <int Vector, class Problem, class Rule, class Epilogue>
  TS_INLINE void run(const Problem& in, const Rule& rule, Index part, Epilogue epilogue) {
    const Index rows = kOwnsKeys ? in.key.lines : in.query.lines;
    const Index end = kOwnsKeys ? in.query.lines : in.key.lines;
    const Index top = kOwnsKeys ? part * kRows : top_from_last<kRows>(rows, part);
    RuledRows<Rule, Warp, kRows, Step, kOwnsKeys> ruled(rule, top, 0, end);
    const auto fetch_others = [&](Index first, int stage) {
      fetch_lines<!kOwnsKeys>(others(stage), in, first, stage);
    };
    fetch_lines<kOwnsKeys>(own(), in, top, 0);
    for_each_stretch(ruled, end, fetch_others,
                     [&](Index /*first*/, int stage) { absorb(in.scale, ruled, stage); });

    const auto from_row = [&](Index start) {
      return [&, start](Index row, Index column, Pack<f32, Vector> result) {
        epilogue(start + row, column, result);
      };
    };
    if constexpr (kForScores) {
      store<KeyWidth>(through_scores_, in.scale);
      Out::template deliver<kThreads, Vector>(top, 0, rows, kWidth,
                                              from_row(kOwnsKeys ? in.query.lines : 0));
    }
    if constexpr (kForScores && kForValues) __syncthreads();
    if constexpr (kForValues) {
      store<ValueWidth>(of_values_, 1);
      Out::template deliver<kThreads, Vector>(top, 0, rows, kWidth,
                                              from_row(in.query.lines + in.key.lines));
    }
  }

 private:
  using Warp = WarpRows<T, WarpLines>;
  static constexpr bool kOwnsKeys = Which != Gradients::of_queries;
  static constexpr bool kForScores = Which != Gradients::of_values;
  static constexpr bool kForValues = kOwnsKeys && Which != Gradients::of_keys;
  static constexpr int kThreads = Warps * kWarp;
  static constexpr int kRows = Warps * WarpLines;
  static constexpr int kWidth = KeyWidth > ValueWidth ? KeyWidth : ValueWidth;
  /// Of the queries that a block has at a time.
  static constexpr int kQueries = kOwnsKeys ? Step : kRows;
  using Out = Results<f32, kRows, kWidth>;

  /// Queries and the cotangents of their outputs, or keys and their values.
  template <int Count>
  struct Lines {
    using Scored = Tile<T, Count, padded_width(KeyWidth)>;
    using Weighed = Tile<T, Count, padded_width(ValueWidth)>;
    static constexpr int kElements = Scored::kElements + Weighed::kElements;

    T* data;

    TS_INLINE Scored scored() const { return {data}; }
    TS_INLINE Weighed weighed() const { return {data + Scored::kElements}; }
  };

  TS_INLINE static Lines<kRows> own() { return {shared<T>()}; }
  TS_INLINE static Lines<Step> others(int stage) {
    return {shared<T>() + Lines<kRows>::kElements + stage * Lines<Step>::kElements};
  }
  /// The log-sum-exp of each query, and then the shift of each. They follow both stages.
  TS_INLINE static f32* numbers(int stage) {
    return reinterpret_cast<f32*>(others(2).data) + (kOwnsKeys ? stage : 0) * 2 * kQueries;
  }

  template <bool AreKeys, int Count, class Problem>
  TS_INLINE static void fetch_lines(Lines<Count> to, const Problem& in, Index first, int stage) {
    if constexpr (AreKeys) {
      fetch<kThreads>(to.scored(), in.key, first, 0);
      if constexpr (kForScores) fetch<kThreads>(to.weighed(), in.value, first, 0);
    } else {
      fetch<kThreads>(to.scored(), in.query, first, 0);
      fetch<kThreads>(to.weighed(), in.cotangent, first, 0);
      fetch_column(numbers(stage), in.lse, first);
      if constexpr (kForScores) fetch_column(numbers(stage) + kQueries, in.shift, first);
    }
  }

  template <class Column>
  TS_INLINE static void fetch_column(f32* to, const Column& from, Index first) {
#pragma unroll
    for (int start = 0; start < kQueries; start += kThreads) {
      const int line = start + threadIdx.x;
      if (line >= kQueries) return;
      const bool is_inside = from.lines % kQueries == 0 || first + line < from.lines;
      copy_async<sizeof(f32)>(shared_address(to + line),
                              from.at(is_inside ? first + line : first, 0),
                              is_inside ? sizeof(f32) : 0);
    }
  }

  template <class Ruled>
  TS_INLINE void absorb(f32 scale, const Ruled& ruled, int stage) {
    const Lines<Step> other = others(stage);
    typename Warp::template Part<Step> weights{};    // At first, the scores.
    typename Warp::template Part<Step> of_scores{};  // At first, the cotangents of the weights.
    Warp::template multiply<KeyWidth>(weights, own().scored(), other.scored());
    if constexpr (kForScores)
      Warp::template multiply<ValueWidth>(of_scores, own().weighed(), other.weighed());
    Warp::template each_element<Step>([&](int i, int j, int e) {
      const f32* lse = numbers(stage) + (kOwnsKeys ? Warp::column_of(j, e) : Warp::row_of(i, e));
      const Changed changed = ruled.change(weights[i][j].at[e] * scale, i, j, e);
      const f32 weight = exp_of_negative(changed.score - *lse);
      const f32 gain = ruled.gain(i, j, e);
      weights[i][j].at[e] = weight * gain;
      if constexpr (kForScores) {
        f32& cotangent = of_scores[i][j].at[e];
        const f32 shift = lse[kQueries];
        cotangent = weight * (cotangent * gain - shift) * changed.slope;
        if (changed.score == -infinity()) cotangent = 0;
      }
    });
    if constexpr (kForValues) Warp::weigh(of_values_, weights, other.weighed());
    if constexpr (kForScores) Warp::weigh(through_scores_, of_scores, other.scored());
  }

  /// The narrower gradient is padded with zeros.
  template <int Width, int Across>
  TS_INLINE static void store(const Sums (&sums)[Warp::kDown][Across], f32 factor) {
    Warp::template each_element<kWidth>([&](int i, int j, int e) {
      const int column = Warp::column_of(j, e);
      if (kWidth % 16 != 0 && column >= kWidth) return;
      const bool is_padding = j >= Across || (Width % 16 != 0 && column >= Width);
      Out::at(Warp::row_of(i, e), column) = is_padding ? 0 : sums[i][j % Across].at[e] * factor;
    });
  }

  /// The gradient of the block's own queries or keys.
  typename Warp::template Part<KeyWidth> through_scores_{};
  typename Warp::template Part<ValueWidth> of_values_{};
};

}  // namespace ts
