// What the kernels for attention share.
#pragma once

#include "kernels/cuda/tiles.h"

namespace ts {

/// Each operand is a Source with a line for each query, or for each key.
template <class T, class Pieces, class Query, class Key, class Value, class Masks>
struct Attention {
  T scale;
  Pieces pieces;
  Query query;
  Key key;
  Value value;
  Masks mask;

  TS_INLINE Index visible_keys(Index row) const { return pieces.visible(row, key.lines); }

  /// A product of a query and a key, as the softmax takes it.
  TS_INLINE T masked(T score, Index row, Index column) const {
    if constexpr (Pieces::kChangesScores) return pieces.score(score, T(mask.read(row, column)));
    return score;
  }
};

template <class T, class... Operands>
TS_INLINE auto attention_of(T scale, Operands... operands) {
  return Attention<T, Operands...>{scale, operands...};
}

struct NoMask {};

constexpr f32 kLog2OfE = 1.44269504F;

/// Of `x * unit`, which costs no more than that of `x`.
TS_INLINE f32 exp_of_negative(f32 x, f32 unit = 1) {
  f32 power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * (unit * kLog2OfE)));
  return power;
}
TS_INLINE f64 exp_of_negative(f64 x, f64 unit = 1) { return ::exp(x * unit); }

/// Under a causal mask the last block of rows has the most work, so it starts first.
template <int Rows>
TS_INLINE Index top_from_last(Index rows, Index part) {
  return ((rows + Rows - 1) / Rows - 1 - part) * Rows;
}

/// The softmax of one query so far.
template <class T>
struct OnlineSoftmax {
  T unit = 1;  ///< Scores are yet to be multiplied by it. It is positive.
  T peak = -infinity();
  T total = 0;

  /// Returns what earlier weights must be multiplied by. NaN may get lost here, as it comes back in
  /// its own weight.
  TS_INLINE T raise_peak(T score) {
    const T earlier = peak;
    peak = ::fmax(peak, score);
    const T decay = weight_of(earlier);
    total *= decay;
    return decay;
  }

  TS_INLINE T weight_of(T score) const {
    return exp_of_negative(score - (peak == -infinity() ? T(0) : peak), unit);
  }
  template <class Softmax>
  TS_INLINE T log_sum_exp() const {
    return Softmax::log_sum_exp(peak * unit, total, T(::log(total)));
  }
};

/// Combines one value from each of `Lanes` neighbours.
template <int Lanes, class T, class Combine>
TS_INLINE T over_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// clang-format off
template <int Lanes, class T> TS_INLINE T highest_of(T x) { return over_lanes<Lanes>(x, [](T a, T b) { return ::fmax(a, b); }); }
template <int Lanes, class T> TS_INLINE T sum_of(T x) { return over_lanes<Lanes>(x, [](T a, T b) { return a + b; }); }
// clang-format on

/// Attention in any precision and of any widths. A warp computes 128 columns for one query, and
/// its lanes take turns with the keys and with the columns.
template <class Softmax, class T, class... Operands, class Epilogue>
TS_INLINE void attention_by_rows(const Attention<T, Operands...>& in, Index row, Index left,
                                 Epilogue epilogue) {
  constexpr int kColumns = 4;
  if (row >= in.query.lines) return;
  const int lane = threadIdx.x % kWarp;
  const Index keys = in.visible_keys(row);
  OnlineSoftmax<T> softmax;
  T sums[kColumns]{};
  for (Index first = 0; first < keys; first += kWarp) {
    const Index key = first + lane;
    T score = 0;
    for (Index d = 0; d < in.query.columns; ++d) {
      score = ::fma(T(in.query.read(row, d)), T(in.key.read(key, d)), score);
    }
    score = key < keys ? in.masked(score * in.scale, row, key) : T(-infinity());
    const T decay = softmax.raise_peak(highest_of<kWarp>(score));
    const T weight = softmax.weight_of(score);
    softmax.total += sum_of<kWarp>(weight);
#pragma unroll
    for (int j = 0; j < kColumns; ++j) sums[j] *= decay;
    for (int i = 0; i < kWarp && first + i < keys; ++i) {
      const T its_weight = __shfl_sync(kWholeWarp, weight, i);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        sums[j] = ::fma(its_weight, T(in.value.read(first + i, left + j * kWarp + lane)), sums[j]);
      }
    }
  }
#pragma unroll
  for (int j = 0; j < kColumns; ++j) {
    const Index column = left + j * kWarp + lane;
    Pack<T, 1> result;
    result.at[0] = column < in.value.columns ? sums[j] * Softmax::inverse(softmax.total)
                                             : softmax.template log_sum_exp<Softmax>();
    if (column < in.value.columns + (Softmax::kLse ? 1 : 0)) epilogue(row, column, result);
  }
}

/// One result, from the rows that the splits of the keys have left `apart` from each other. Each
/// has `width` sums, its peak and its total.
template <class Softmax, int Splits>
TS_INLINE Pack<f32, 1> merge_splits(const f32* row, i64 apart, Index width, Index column) {
  OnlineSoftmax<f32> softmax;
  f32 sum = 0;
#pragma unroll 4
  for (int split = 0; split < Splits; ++split, row += apart) {
    const f32 decay = softmax.raise_peak(row[width]);
    const f32 weight = softmax.weight_of(row[width]);
    softmax.total += weight * row[width + 1];
    sum = sum * decay + weight * row[column];
  }
  Pack<f32, 1> result;
  result.at[0] = column < width ? sum * Softmax::inverse(softmax.total)
                                : softmax.template log_sum_exp<Softmax>();
  return result;
}

}  // namespace ts
