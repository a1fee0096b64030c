// Attention for too few queries to fill a vector, as in decoding. The lanes run along the rows of
// the keys and the values, which must be contiguous, so each is streamed from memory once.
#pragma once

#include "kernels/cpu/attention.h"

namespace ts {

/// Lane n of the result is the sum of all lanes of sums[n].
template <int Distance, class V>
TS_INLINE V fold_each(V (&sums)[kLanes]) {
#pragma unroll
  for (int row = 0; row < Distance; ++row) {
    swap_corners<Distance>(sums[row], sums[row + Distance], LaneSequence{});
    sums[row] += sums[row + Distance];
  }
  if constexpr (Distance > 1) return fold_each<Distance / 2>(sums);
  return sums[0];
}

/// The scores of a vector's worth of keys. Those after `last` repeat it.
template <bool Tail, class T>
TS_INLINE Vec<T> score_keys(const T* query, Matrix<T> keys, i64 last, i64 width) {
  Vec<T> sums[kLanes] = {};
  for_vectors<Tail ? kAnyTail : 0>(0, width, [&](i64 at, auto lanes) TS_LAMBDA {
    const Vec<T> part = load(query + at);
#pragma unroll
    for (int key = 0; key < kLanes; ++key) {
      sums[key] += part * load(keys.at(index::min(i64{key}, last), at), lanes);
    }
  });
  return fold_each<kLanes / 2>(sums);
}

/// The scores of query number `row` for a block of keys. The first query of a task fetches the
/// block's values meanwhile, and the last one the next block's keys.
template <bool Tail, class T, class Pieces>
TS_INLINE void score_block(const Attention<T>& in, Pieces pieces, const T* query, i64 row,
                           i64 first_key, i64 keys, bool is_first, bool is_last, T* scores) {
  for_vectors<kAnyTail>(first_key, first_key + keys, [&](i64 key, auto lanes) TS_LAMBDA {
    const i64 last = lanes.kAll ? kLanes - 1 : in.keys - 1 - key;
    if (is_first) prefetch_rows(in.value.from(key, 0), last + 1, in.value_width);
    if (is_last) prefetch_rows(in.key.from(key + keys, 0), last + 1, in.key_width);
    Vec<T> score = score_keys<Tail>(query, in.key.from(key, 0), last, in.key_width);
    if constexpr (Pieces::kChangesScores)
      score = pieces.score(score, load(in.mask.at(row, key), lanes));
    store(scores + key - first_key, select(lanes.mask(), score, splat(kNoScore<T>)));
  });
}

/// output = output * decay + weights values, for `Vectors` vectors of columns.
template <int Vectors, bool Tail, class T>
TS_INLINE void add_values(const T* weights, Matrix<T> values, i64 keys, i64 columns, Vec<T> decay,
                          T* output) {
  Vec<T> sums[Vectors];
#pragma unroll
  for (int v = 0; v < Vectors; ++v) sums[v] = load(output + v * i64{kLanes}) * decay;
  for (i64 key = 0; key < keys; ++key) {
#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      const T* place = values.at(key, v * i64{kLanes});
      sums[v] +=
          weights[key] * (Tail ? load(place, first_lanes(columns - v * i64{kLanes})) : load(place));
    }
  }
#pragma unroll
  for (int v = 0; v < Vectors; ++v) store(output + v * i64{kLanes}, sums[v]);
}

/// Turns one query's scores into weights, and gives the factor for what it has summed so far.
template <class T>
TS_INLINE Vec<T> weigh(T* scores, i64 keys, Vec<T>& peak, Vec<T>& total) {
  Accumulator highest(peak, [](auto a, auto b) { return b > a ? b : a; });
  for (i64 at = 0; at < keys; at += kLanes) highest.add(load(scores + at), AllLanes{});
  const Vec<T> higher = highest.overall();
  const Vec<T> shift = higher == kNoScore<T> ? splat<T>(0) : higher;
  const Vec<T> decay = exp_of_negative(peak - shift);
  peak = higher;
  total *= decay;
  for (i64 at = 0; at < keys; at += kLanes) {
    const Vec<T> weight = exp_of_negative(load(scores + at) - shift);
    store(scores + at, weight);
    total += weight;
  }
  return decay;
}

/// One thread's memory. The emitter lays it out, and pads each row to whole vectors.
template <class T>
struct FewQueriesScratch {
  T* scores;  ///< Of one query, for a block of keys.
  T* queries;
  i64 query_stride;
  T* output;
  i64 output_stride;
};

/// Computes `Rows` queries. `Tail` says whether a width may leave vectors partly filled.
template <int Rows, int Vectors, bool Tail, class Softmax, class T, class Pieces, class Epilogue>
TS_INLINE void few_queries(const Attention<T>& in, Pieces pieces, i64 block_keys, i64 task,
                           FewQueriesScratch<T> scratch, Epilogue epilogue) {
  static_assert(!Pieces::kLimitsKeys);
  constexpr i64 kChunk = Vectors * i64{kLanes};
  const i64 first_query = task * Rows;
  const i64 count = index::min(i64{Rows}, in.queries - first_query);
  const auto [scores, queries, query_stride, output, stride] = scratch;
  Vec<T> peaks[Rows];
  Vec<T> totals[Rows];

  pack(in.query.from(first_query, 0), count, in.key_width, queries, query_stride);
  for (i64 i = 0; i < count * query_stride; i += kLanes)
    store(queries + i, load(queries + i) * in.scale);
  for (i64 i = 0; i < count * stride; i += kLanes) store(output + i, splat<T>(0));
  for (i64 row = 0; row < count; ++row) {
    peaks[row] = kNoScore<T>;
    totals[row] = 0;
  }

  for (i64 first_key = 0; first_key < in.keys; first_key += block_keys) {
    const i64 keys = index::min(block_keys, in.keys - first_key);
    for (i64 row = 0; row < count; ++row) {
      score_block<Tail>(in, pieces, queries + row * query_stride, first_query + row, first_key,
                        keys, row == 0, row == count - 1, scores);
      const Vec<T> decay = weigh(scores, keys, peaks[row], totals[row]);
      for (i64 column = 0; column < in.value_width; column += kChunk) {
        add_values<Vectors, Tail>(scores, in.value.from(first_key, column), keys,
                                  in.value_width - column, decay, output + row * stride + column);
      }
    }
  }

  for (i64 row = 0; row < count; ++row) {
    const Vec<T> total = Accumulator(totals[row], [](auto a, auto b) { return a + b; }).overall();
    T* result = output + row * stride;
    for (i64 i = 0; i < stride; i += kLanes)
      store(result + i, load(result + i) * Softmax::inverse(total));
    if constexpr (Softmax::kLse)
      result[in.value_width] = total[0] == 0 ? 0 : (peaks[row] + log(total))[0];
  }
  epilogue(
      Tile<T>{output, stride, first_query, first_query + count, 0, in.value_width + Softmax::kLse});
}

}  // namespace ts
