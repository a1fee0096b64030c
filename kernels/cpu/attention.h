// Attention with an online softmax, which holds the scores of one block of keys at a time.
//
// Everything is transposed, so that each lane is a query. The softmax then needs no sums across
// lanes, its weights come out already packed for the second product, and keys and values are read
// where they lie.
#pragma once

#include "kernels/cpu/tile.h"

namespace ts {

template <class T>
struct Attention {
  Matrix<T> query;
  Matrix<T> key;
  Matrix<T> value;
  Matrix<T> mask;
  i64 queries;
  i64 value_width;
  i64 key_width;
  i64 keys;
  T scale;
};

/// The softmax so far of the queries in one register tile.
template <class Shape, class T>
class OnlineSoftmax {
 public:
  TS_INLINE OnlineSoftmax() {
    for (int v = 0; v < kVectors; ++v) {
      peaks_[v] = kLowest;
      totals_[v] = 0;
    }
  }

  /// Turns scores into weights, and rescales `rows` rows of earlier output to the new peaks.
  TS_INLINE void absorb(T* scores, i64 keys, T* output, i64 rows) {
    for (int v = 0; v < kVectors; ++v) {
      T* column = scores + v * i64{kLanes};
      const Vec<T> peak = highest(column, keys, peaks_[v]);
      const Vec<T> shift = peak == kLowest ? splat<T>(0) : peak;
      const Vec<T> decay = exp(peaks_[v] - shift);
      Vec<T> total = totals_[v] * decay;
#pragma unroll 2
      for (i64 key = 0; key < keys; ++key) {
        const Vec<T> weight = exp(load(column + key * kWidth) - shift);
        store(column + key * kWidth, weight);
        total += weight;
      }
      scale(output + v * i64{kLanes}, rows, decay);
      peaks_[v] = peak;
      totals_[v] = total;
    }
  }

  /// A query that saw no key gets zeros.
  TS_INLINE void normalize(T* output, i64 rows) const {
    for (int v = 0; v < kVectors; ++v) {
      scale(output + v * i64{kLanes}, rows, totals_[v] == 0 ? splat<T>(0) : 1 / totals_[v]);
    }
  }

  TS_INLINE void store_log_sum_exp(T* row) const {
    for (int v = 0; v < kVectors; ++v) {
      store(row + v * i64{kLanes}, totals_[v] == 0 ? splat<T>(0) : peaks_[v] + log(totals_[v]));
    }
  }

  static constexpr T kLowest = -__builtin_inff();

 private:
  static constexpr int kVectors = Shape::kVectors;
  static constexpr i64 kWidth = Shape::kWidth;

  /// NaN may get lost here, as it comes back in its own weight.
  TS_INLINE static Vec<T> highest(const T* column, i64 keys, Vec<T> peak) {
    for (i64 key = 0; key < keys; ++key) {
      const Vec<T> score = load(column + key * kWidth);
      peak = score > peak ? score : peak;
    }
    return peak;
  }

  TS_INLINE static void scale(T* column, i64 rows, Vec<T> factor) {
    for (i64 row = 0; row < rows; ++row) {
      store(column + row * kWidth, load(column + row * kWidth) * factor);
    }
  }

  Vec<T> peaks_[kVectors];
  Vec<T> totals_[kVectors];
};

/// c = a b or c += a b, for a b that is one register tile wide.
template <class Shape, class T>
TS_INLINE void multiply_panel(i64 rows, Matrix<T> a, const T* b, i64 depth, T* c, bool accumulate) {
  NoPrefetcher none;
  for (i64 row = 0; row < rows; row += Shape::kRows) {
    multiply_rows<Shape>(index::min(i64{Shape::kRows}, rows - row), a.from(row, 0), b,
                         Shape::kWidth, depth, c + row * Shape::kWidth, accumulate, none);
  }
}

/// Hides from each query the keys that come after it. `lead` is the first key less the first query.
template <class Shape, class T>
TS_INLINE void hide_later_keys(T* scores, i64 keys, i64 lead) {
  for (i64 key = index::max(1 - lead, i64{0}); key < keys; ++key) {
    for (i64 query = 0; query < Shape::kWidth; query += kLanes) {
      T* place = scores + key * Shape::kWidth + query;
      const Mask hidden = first_lanes(lead + key - query).mask();
      store(place, select(hidden, splat(OnlineSoftmax<Shape, T>::kLowest), load(place)));
    }
  }
}

/// Computes the queries of register tile number `task`. The scratch holds, each one tile wide: the
/// queries, a block of scores, the output, and the output turned upright. With `Lse` the output has
/// one more column, which is the log-sum-exp of each query's scores.
template <class Shape, bool Masked, bool Causal, bool Lse, class T, class Epilogue>
TS_INLINE void attention(const Attention<T>& in, i64 block_keys, i64 task, T* scratch,
                         Epilogue epilogue) {
  constexpr i64 kWidth = Shape::kWidth;
  const i64 first_query = task * kWidth;
  const i64 count = index::min(kWidth, in.queries - first_query);
  const i64 visible = Causal ? index::min(in.keys, first_query + count) : in.keys;
  T* queries = scratch;
  T* scores = queries + in.key_width * kWidth;
  T* output = scores + block_keys * kWidth;
  const i64 columns = in.value_width + (Lse ? 1 : 0);
  T* upright = output + columns * kWidth;

  pack(in.query.from(first_query, 0).transposed(), in.key_width, count, queries, kWidth);
  for (i64 i = 0; i < in.key_width * kWidth; i += kLanes) {
    store(queries + i, load(queries + i) * in.scale);
  }

  OnlineSoftmax<Shape, T> softmax;
  i64 first_key = 0;
  do {  // Once even without keys, which gives zeros.
    const i64 keys = index::min(block_keys, visible - first_key);
    if constexpr (Masked) {
      pack(in.mask.from(first_query, first_key).transposed(), keys, count, scores, kWidth);
    }
    multiply_panel<typename Shape::ForKeys>(keys, in.key.from(first_key, 0), queries, in.key_width,
                                            scores, Masked);
    if constexpr (Causal) hide_later_keys<Shape>(scores, keys, first_key - first_query);
    softmax.absorb(scores, keys, output, first_key > 0 ? in.value_width : 0);
    multiply_panel<typename Shape::ForValues>(in.value_width,
                                              in.value.from(first_key, 0).transposed(), scores,
                                              keys, output, first_key > 0);
    first_key += keys;
  } while (first_key < visible);
  softmax.normalize(output, in.value_width);
  if constexpr (Lse) softmax.store_log_sum_exp(output + in.value_width * kWidth);

  const i64 stride = index::ceil_div(columns, kLanes) * kLanes;
  const i64 rows = index::ceil_div(count, kLanes) * kLanes;
  pack(Matrix<T>{output, 1, kWidth}, rows, columns, upright, stride);
  epilogue(Tile<T>{upright, stride, first_query, first_query + count, 0, columns});
}

/// The register tiles of the two products, which differ in the rows that they can have left over.
template <int Rows, int Vectors, int KeyRemainders, int ValueRemainders>
struct AttentionRegisters : Registers<Rows, Vectors, 0> {
  using ForKeys = Registers<Rows, Vectors, KeyRemainders>;
  using ForValues = Registers<Rows, Vectors, ValueRemainders>;
};

}  // namespace ts
