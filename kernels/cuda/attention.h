// Attention on tensor cores, with an online softmax. Scores never leave the registers, and the next
// keys and values arrive while these are used.
#pragma once

#include "kernels/cuda/softmax.h"
#include "kernels/cuda/tensor_cores.h"

namespace ts {

constexpr int padded_width(int width) {
  return width <= 16 ? 16 : 2 * padded_width((width + 1) / 2);
}

/// A block's queries, `WarpRows` for each warp. `Precise` is as for Factor.
template <class T, bool Precise, class Softmax, int Warps, int WarpRows, int Keys, int KeyWidth,
          int ValueWidth>
class FlashAttention {
 public:
  /// With several splits of the keys, the epilogue gets the rows that merge_splits() takes.
  template <int Splits, int Vector, class Problem, class Epilogue>
  TS_INLINE void run(const Problem& in, Index part, Index split, Epilogue epilogue) {
    // Causal blocks with the most keys start first.
    const Index top = ((in.query.lines + kQueries - 1) / kQueries - 1 - part) * kQueries;
    const Index keys = in.visible_keys(top + kQueries - 1);
    const Index slab = (keys + Keys * Splits - 1) / (Keys * Splits) * Keys;
    const Index end = index::min(keys, (split + 1) * slab);
    const auto start = [&](Index first, int stage) {
      if (first < end) {
        fetch<kThreads>(keys_of(stage), in.key, first, 0);
        fetch<kThreads>(values_of(stage), in.value, first, 0);
      }
      end_batch();
    };

    fetch<kThreads>(queries(), in.query, top, 0);
    start(split * slab, 0);
    int stage = 0;
#pragma unroll 1
    for (Index first = split * slab; first < end; first += Keys, stage ^= 1) {
      await_batches<0>();
      start(first + Keys, stage ^ 1);
      Sums scores[kDown][Keys / 16]{};
      multiply_keys(scores, keys_of(stage));
      finish_scores(scores, in, top, first);
      turn_into_weights(scores);
      multiply_values(scores, values_of(stage));
    }
    await_batches<0>();

    constexpr int kColumns = ValueWidth + (Splits > 1 ? 2 : int{Softmax::kLse});
    using Out = Results<f32, kQueries, kColumns>;
    store<Out, (Splits > 1)>();
    Out::template deliver<kThreads, Vector>(top, 0, in.query.lines, kColumns, epilogue);
  }

 private:
  static constexpr int kThreads = Warps * kWarp;
  static constexpr int kQueries = Warps * WarpRows;
  static constexpr int kDown = WarpRows / 16;
  static constexpr int kAcross = (ValueWidth + 15) / 16;
  using Operand = Factor<T, Precise>;
  using Scores = Sums[kDown][Keys / 16];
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
  TS_INLINE static int first_row(int i) { return threadIdx.x / kWarp * WarpRows + 16 * i; }

  /// Calls visit(i, j, e) for element e of each of kDown x Across sums.
  template <int Across, class Visit>
  TS_INLINE static void each_element(Visit visit) {
#pragma unroll
    for (int n = 0; n < kDown * Across * 8; ++n) visit(n / 8 / Across, n / 8 % Across, n % 8);
  }

  TS_INLINE static void multiply_keys(Scores& scores, KeyTile keys) {
#pragma unroll
    for (int depth = 0; depth < KeyWidth; depth += kStep<T>) {
      Operand rows[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        rows[i] =
            Operand::of(load_fragment<Side::left, true>(queries(), first_row(0), 16 * i, depth));
      }
#pragma unroll
      for (int j = 0; j < Keys / 16; ++j) {
        const auto columns = Operand::of(load_fragment<Side::right, true>(keys, 0, 16 * j, depth));
#pragma unroll
        for (int i = 0; i < kDown; ++i) scores[i][j].add_product(rows[i], columns);
      }
    }
  }

  template <class Problem>
  TS_INLINE static void finish_scores(Scores& scores, const Problem& in, Index top, Index first) {
    const auto query_of = [&](int i, int e) { return top + first_row(i) + Sums::row_of(e); };
    const auto key_of = [&](int j, int e) { return first + 16 * j + Sums::column_of(e); };
    each_element<Keys / 16>([&](int i, int j, int e) {
      f32& score = scores[i][j].at[e];
      score = in.masked(score * in.scale, query_of(i, e), key_of(j, e));
    });
    if (first + Keys <= in.visible_keys(top)) return;
    each_element<Keys / 16>([&](int i, int j, int e) {
      if (key_of(j, e) >= in.visible_keys(query_of(i, e))) scores[i][j].at[e] = -infinity();
    });
  }

  TS_INLINE void turn_into_weights(Scores& scores) {
    f32 of_rows[kDown * 2];  // The peaks, and then the decays.
#pragma unroll
    for (int r = 0; r < kDown * 2; ++r) of_rows[r] = -infinity();
    each_element<Keys / 16>([&](int i, int j, int e) {
      f32& peak = of_rows[2 * i + Sums::half_of(e)];
      peak = ::fmaxf(peak, scores[i][j].at[e]);
    });
#pragma unroll
    for (int r = 0; r < kDown * 2; ++r) of_rows[r] = rows_[r].raise_peak(highest_of<4>(of_rows[r]));
    each_element<Keys / 16>([&](int i, int j, int e) {
      OnlineSoftmax<f32>& row = rows_[2 * i + Sums::half_of(e)];
      row.total += scores[i][j].at[e] = row.weight_of(scores[i][j].at[e]);
    });
    each_element<kAcross>(
        [&](int i, int j, int e) { sums_[i][j].at[e] *= of_rows[2 * i + Sums::half_of(e)]; });
  }

  TS_INLINE void multiply_values(const Scores& weights, ValueTile values) {
#pragma unroll
    for (int key = 0; key < Keys; key += kStep<T>) {
      Operand rows[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        rows[i] = Operand::of(weights[i][key / 16].template as_factor<T>(key % 16 / 8));
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const auto columns =
            Operand::of(load_fragment<Side::right, false, true>(values, 0, 16 * j, key));
#pragma unroll
        for (int i = 0; i < kDown; ++i) sums_[i][j].add_product(rows[i], columns);
      }
    }
  }

  template <class Out, bool IsPartial>
  TS_INLINE void store() {
    f32 factors[kDown * 2];
#pragma unroll
    for (int r = 0; r < kDown * 2; ++r) {
      OnlineSoftmax<f32>& softmax = rows_[r];
      softmax.total = sum_of<4>(softmax.total);
      factors[r] = IsPartial ? 1 : Softmax::inverse(softmax.total);
      const int row = first_row(r / 2) + Sums::row_of(r % 2 * 2);
      if (lane_in_group() != 0 || !(IsPartial || Softmax::kLse)) continue;
      Out::at(row, ValueWidth) = IsPartial ? softmax.peak : softmax.template log_sum_exp<Softmax>();
      if (IsPartial) Out::at(row, ValueWidth + 1) = softmax.total;
    }
    each_element<kAcross>([&](int i, int j, int e) {
      const int column = 16 * j + Sums::column_of(e);
      if (ValueWidth % 16 != 0 && column >= ValueWidth) return;
      Out::at(first_row(i) + Sums::row_of(e), column) =
          sums_[i][j].at[e] * factors[2 * i + Sums::half_of(e)];
    });
  }

  Sums sums_[kDown][kAcross]{};
  /// A lane has two rows of each 16, and a quarter of their totals.
  OnlineSoftmax<f32> rows_[kDown * 2];
};

}  // namespace ts
