// Attention for too few queries to fill a vector, as in decoding. The lanes run along the rows of
// the keys and the values, so each is streamed from memory once, or not at all if it is masked.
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

template <class T, class Lanes = AllLanes>
TS_INLINE auto load_along_row(Matrix<T> matrix, i64 row, i64 column, Lanes lanes = {}) {
  return matrix.column_stride == 1
             ? load(matrix.at(row, column), lanes)
             : load_spaced(matrix.at(row, column), matrix.column_stride, lanes);
}

/// The vectors of keys that the mask leaves to some of a task's queries.
template <class T, class Pieces>
class VisibleKeys {
 public:
  TS_INLINE VisibleKeys(Matrix<T> mask, Pieces pieces, i64 queries, i64 keys)
      : mask_(mask), pieces_(pieces), rows_(mask.row_stride == 0 ? 1 : queries), keys_(keys) {
    for (i64 row = 0; Pieces::kChangesScores && row < rows_; ++row) {
      i64 key = 0;
      while (key < keys && are_at_most(kHiding / 2, row, key)) key += kLanes;
      if (key >= keys) hiding_ = kNoScore<T>;
    }
  }

  /// The first from `key` on that is visible, or that is not. If there is none, it is `end`.
  TS_INLINE i64 find(bool visible, i64 key, i64 end) const {
    if constexpr (!Pieces::kChangesScores) return visible ? index::min(key, end) : end;
    for (; key < end; key += kLanes) {
      i64 row = 0;
      while (row < rows_ && are_at_most(hiding_, row, key)) ++row;
      if ((row < rows_) == visible) return key;
    }
    return end;
  }

 private:
  /// Models also hide keys with the lowest float. That works only beside a key that is not hidden.
  static constexpr T kHiding = -1e30;

  TS_INLINE bool are_at_most(T limit, i64 row, i64 key) const {
    if constexpr (Pieces::kChangesScores) {
      const auto holds = [&](auto lanes) TS_LAMBDA {
        const Vec<T> bias = pieces_.score(splat<T>(0), load_along_row(mask_, row, key, lanes));
        return all(as_mask(bias <= limit) | ~lanes.mask());
      };
      return key + kLanes <= keys_ ? holds(AllLanes{}) : holds(first_lanes(keys_ - key));
    }
    return false;
  }

  Matrix<T> mask_;
  Pieces pieces_;
  i64 rows_;
  i64 keys_;
  T hiding_ = kHiding;
};

/// The scores of a vector's worth of keys. Those after `last` repeat it.
template <bool Tail, class T, class S>
TS_INLINE Vec<T> score_keys(const T* query, Matrix<S> keys, i64 last, i64 width) {
  Vec<T> sums[kLanes] = {};
  for_vectors<Tail ? kAnyTail : 0>(0, width, [&](i64 at, auto lanes) TS_LAMBDA {
    const Vec<T> part = load(query + at);
#pragma unroll
    for (int key = 0; key < kLanes; ++key)
      sums[key] += part * load_along_row(keys, index::min(i64{key}, last), at, lanes);
  });
  return fold_each<kLanes / 2>(sums);
}

/// Adds the values, by each query's weights, to `Vectors` vectors of its output. The keys that come
/// next are fetched meanwhile.
template <int Rows, int Vectors, bool Tail, class T, class S, class Fetch>
TS_INLINE void add_values(Matrix<T> weights, Matrix<S> values, i64 keys, i64 columns,
                          const Vec<T> (&decays)[Rows], T* output, i64 stride, Fetch fetch_key) {
  Vec<T> sums[Rows * Vectors];
  const auto place = [&](int i)
                         TS_LAMBDA { return output + i / Vectors * stride + i % Vectors * kLanes; };
#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i) sums[i] = load(place(i)) * decays[i / Vectors];
  for (i64 key = 0; key < keys; ++key) {
    fetch_key(key);
#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      const i64 at = v * i64{kLanes};
      const Vec<T> value = Tail ? load_along_row(values, key, at, first_lanes(columns - at))
                                : load_along_row(values, key, at);
#pragma unroll
      for (int row = 0; row < Rows; ++row) sums[row * Vectors + v] += *weights.at(row, key) * value;
    }
  }
#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i) store(place(i), sums[i]);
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
  T* scores;  ///< Of each query, for a block of keys.
  T* queries;
  i64 query_stride;
  T* output;
  i64 output_stride;
};

/// The scores of `count` queries for the keys from `first` to `end`.
template <int Rows, bool Tail, class T, class S, class Pieces>
TS_INLINE void score_block(const Attention<T, S, T>& in, Pieces pieces, Matrix<T> mask, i64 count,
                           i64 first, i64 end, FewQueriesScratch<T> scratch, i64 block_keys) {
  for_vectors<kAnyTail>(first, end, [&](i64 key, auto lanes) TS_LAMBDA {
    const i64 last = lanes.kAll ? kLanes - 1 : end - 1 - key;
    for (i64 row = 0; row < count; ++row) {
      // Each query fetches some of the values, since a long burst would stall the arithmetic.
      const i64 fetched = row * kLanes / Rows;
      prefetch_rows<kIntoL1>(in.value.from(key + fetched, 0), (row + 1) * kLanes / Rows - fetched,
                             in.value_width);
      Vec<T> score = score_keys<Tail>(scratch.queries + row * scratch.query_stride,
                                      in.key.from(key, 0), last, in.key_width);
      if constexpr (Pieces::kChangesScores)
        score = pieces.score(score, load_along_row(mask, row, key, lanes));
      store(scratch.scores + row * block_keys + key - first,
            select(lanes.mask(), score, splat(kNoScore<T>)));
    }
  });
}

/// Computes `Rows` queries. `Tail` says whether a width may leave vectors partly filled.
template <int Rows, int Vectors, bool Tail, class Softmax, class T, class S, class Pieces,
          class Epilogue>
TS_INLINE void few_queries(const Attention<T, S, T>& in, Pieces pieces, i64 block_keys, i64 task,
                           FewQueriesScratch<T> scratch, Epilogue epilogue) {
  static_assert(!Pieces::kLimitsKeys);
  constexpr i64 kChunk = Vectors * i64{kLanes};
  const i64 first_query = task * Rows;
  const i64 count = index::min(i64{Rows}, in.queries - first_query);
  const auto [scores, queries, query_stride, output, stride] = scratch;
  const Matrix<T> mask = in.mask.from(first_query, 0);
  const VisibleKeys<T, Pieces> visible(mask, pieces, count, in.keys);
  i64 first = visible.find(true, 0, in.keys);
  const auto end_of_block = [&]() TS_LAMBDA {
    return visible.find(false, first + kLanes, index::min(first + block_keys, in.keys));
  };
  prefetch_rows<kIntoL1>(in.key.from(first, 0), end_of_block() - first, in.key_width);

  Vec<T> peaks[Rows];
  Vec<T> totals[Rows] = {};
  Vec<T> decays[Rows] = {};
  for (Vec<T>& peak : peaks) peak = kNoScore<T>;
  pack(in.query.from(first_query, 0), count, in.key_width, queries, query_stride);
  for (i64 i = 0; i < count * query_stride; i += kLanes)
    store(queries + i, load(queries + i) * in.scale);
  for (i64 i = 0; i < Rows * stride; i += kLanes) store(output + i, splat<T>(0));
  for (i64 i = count * block_keys; i < Rows * block_keys; i += kLanes)
    store(scores + i, splat<T>(0));

  while (first < in.keys) {
    const i64 end = end_of_block();
    score_block<Rows, Tail>(in, pieces, mask, count, first, end, scratch, block_keys);
    for (i64 row = 0; row < count; ++row)
      decays[row] = weigh(scores + row * block_keys, end - first, peaks[row], totals[row]);
    const i64 next = visible.find(true, end, in.keys);
    for (i64 column = 0; column < in.value_width; column += kChunk) {
      const auto fetch_key = [&](i64 key) TS_LAMBDA {
        if (column == 0 && next + key < in.keys)
          prefetch_rows<kIntoL1>(in.key.from(next + key, 0), 1, in.key_width);
      };
      add_values<Rows, Vectors, Tail>(
          Matrix<T>{scores, block_keys, 1}, in.value.from(first, column), end - first,
          in.value_width - column, decays, output + column, stride, fetch_key);
    }
    first = next;
  }

  for (i64 row = 0; row < count; ++row) {
    const Vec<T> total = Accumulator(totals[row], [](auto a, auto b) { return a + b; }).overall();
    T* result = output + row * stride;
    for (i64 i = 0; i < stride; i += kLanes)
      store(result + i, load(result + i) * Softmax::inverse(total));
    if constexpr (Softmax::kLse)
      result[in.value_width] = Softmax::log_sum_exp(peaks[row], total, log(total))[0];
  }
  epilogue(
      Tile<T>{output, stride, first_query, first_query + count, 0, in.value_width + Softmax::kLse});
}

}  // namespace ts
