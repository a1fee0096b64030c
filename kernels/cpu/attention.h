// Attention with an online softmax, which holds the scores of one block of keys at a time.
//
// Everything is transposed, so that each lane is a query. The softmax then needs no sums across
// lanes, and its weights come out in the order that the second product takes.
#pragma once

#include "kernels/cpu/attention_products.h"

namespace ts {

template <class T>
constexpr T kNoScore = -__builtin_inff();

/// Starts to fetch rows that lie too far apart for the CPU to foresee them.
template <int Level = kIntoL2, class T>
TS_INLINE void prefetch_rows(Matrix<T> matrix, i64 rows, i64 columns) {
  if (matrix.column_stride != 1) return;
  for (i64 row = 0; row < rows; ++row) {
    for (i64 column = 0; column < columns; column += 64 / sizeof(T)) {
      __builtin_prefetch(matrix.at(row, column), 0, Level);
    }
  }
}

/// The softmax so far of the queries in one register tile.
template <class Shape, class Softmax, class T>
class OnlineSoftmax {
 public:
  TS_INLINE OnlineSoftmax() {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      peaks_[v] = kNoScore<T>;
      totals_[v] = 0;
    }
  }

  /// Turns scores into weights, and rescales `rows` rows of earlier output to the new peaks.
  TS_INLINE void absorb(T* scores, i64 keys, T* output, i64 rows) {
    Vec<T> peaks[kVectors];
    Vec<T> decays[kVectors];
    each_vector([&](int v) TS_LAMBDA { peaks[v] = peaks_[v]; });
    // NaN may get lost here, as it comes back in its own weight.
    each_vector(scores, keys, [&](int v, T* place) TS_LAMBDA {
      peaks[v] = load(place) > peaks[v] ? load(place) : peaks[v];
    });
    each_vector([&](int v) TS_LAMBDA {
      const Vec<T> shift = peaks[v] == kNoScore<T> ? splat<T>(0) : peaks[v];
      decays[v] = exp_of_negative(peaks_[v] - shift);
      totals_[v] *= decays[v];
      peaks_[v] = peaks[v];
      peaks[v] = shift;
    });
#pragma unroll(kVectors < 3 ? 2 : 1)
    for (i64 key = 0; key < keys; ++key) {
      each_vector(scores + key * kWidth, 1, [&](int v, T* place) TS_LAMBDA {
        const Vec<T> weight = exp_of_negative(load(place) - peaks[v]);
        store(place, weight);
        totals_[v] += weight;
      });
    }
    scale(output, rows, decays);
  }

  /// Normalises the output of `count` queries, and hands it to the epilogue.
  template <class Epilogue>
  TS_INLINE void finish(i64 value_width, i64 first_query, i64 count,
                        const AttentionScratch<T>& scratch, Epilogue epilogue) const {
    Vec<T> factors[kVectors];
    each_vector([&](int v) TS_LAMBDA { factors[v] = Softmax::inverse(totals_[v]); });
    scale(scratch.output, value_width, factors);
    if constexpr (Softmax::kLse) {
      each_vector(scratch.output + value_width * kWidth, 1, [&](int v, T* place) TS_LAMBDA {
        store(place, Softmax::log_sum_exp(peaks_[v], totals_[v], log(totals_[v])));
      });
    }
    const i64 columns = value_width + (Softmax::kLse ? 1 : 0);
    pack(Matrix<T>{scratch.output, 1, kWidth}, index::ceil_div(count, kLanes) * kLanes, columns,
         scratch.upright, scratch.upright_stride);
    epilogue(Tile<T>{scratch.upright, scratch.upright_stride, first_query, first_query + count, 0,
                     columns});
  }

 private:
  static constexpr int kVectors = Shape::kVectors;
  static constexpr i64 kWidth = Shape::kWidth;

  template <class Body>
  TS_INLINE static void each_vector(Body body) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) body(v);
  }

  template <class Body>
  TS_INLINE static void each_vector(T* data, i64 rows, Body body) {
    for (i64 row = 0; row < rows; ++row) {
      each_vector([&](int v) TS_LAMBDA { body(v, data + row * kWidth + v * i64{kLanes}); });
    }
  }

  TS_INLINE static void scale(T* data, i64 rows, const Vec<T> (&factors)[kVectors]) {
    each_vector(data, rows,
                [&](int v, T* place) TS_LAMBDA { store(place, load(place) * factors[v]); });
  }

  Vec<T> peaks_[kVectors];
  Vec<T> totals_[kVectors];
};

/// Hides from each query the keys from its limit on.
template <class Shape, class Pieces, class T>
TS_INLINE void hide_keys(const Pieces& pieces, T* scores, i64 first_query, i64 first_key,
                         i64 keys) {
  for (i64 query = 0; query < Shape::kWidth; query += kLanes) {
    const Vec<i64> limits = pieces.key_limit(first_query + query + lane_numbers()) - first_key;
    const Vec<i32> seen = convert<i32>(index::min(index::max(limits, i64{0}), keys));
    for (i64 key = seen[0]; key < keys; ++key) {
      T* place = scores + key * Shape::kWidth + query;
      store(place, select(as_mask(seen <= static_cast<i32>(key)), splat(kNoScore<T>), load(place)));
    }
  }
}

/// Whether `test` holds for the first `columns` elements of some contiguous rows.
template <class T, class Test>
TS_INLINE bool holds_throughout(Matrix<T> matrix, i64 rows, i64 columns, Test test) {
  Mask holds = -1;
  for (i64 row = 0; row < rows; ++row) {
    for_vectors<kAnyTail>(0, columns, [&](i64 column, auto lanes) TS_LAMBDA {
      holds &= as_mask(test(load(matrix.at(row, column), lanes))) | ~lanes.mask();
    });
  }
  return all(holds);
}

/// Leaves out the last keys if the mask hides them from all these queries, as those for padding and
/// for causality do. A key or a value that is not finite stays, since it spoils the result.
template <class T, class S>
TS_INLINE i64 without_hidden_keys(const Attention<T, S>& in, i64 first_query, i64 queries,
                                  i64 keys) {
  if (in.mask.column_stride != 1 || in.key.column_stride != 1 || in.value.column_stride != 1)
    return keys;
  const auto hides = [](Vec<T> v) TS_LAMBDA { return v == kNoScore<T>; };
  const auto is_finite = [](Vec<T> v) TS_LAMBDA { return abs(v) < -kNoScore<T>; };
  while (keys > kLanes) {
    const i64 first = (keys - 1) / kLanes * kLanes;
    if (!holds_throughout(in.mask.from(first_query, first), queries, keys - first, hides) ||
        !holds_throughout(in.key.from(first, 0), keys - first, in.key_width, is_finite) ||
        !holds_throughout(in.value.from(first, 0), keys - first, in.value_width, is_finite)) {
      break;
    }
    keys = first;
  }
  return keys;
}

/// Computes the queries of register tile number `task`.
template <class Shape, class Softmax, class T, class S, class Pieces, class Epilogue>
TS_INLINE void attention(const Attention<T, S>& in, Pieces pieces, i64 block_keys, i64 task,
                         AttentionScratch<T> scratch, Epilogue epilogue) {
  constexpr i64 kWidth = Shape::kWidth;
  const i64 first_query = task * kWidth;
  const i64 count = index::min(kWidth, in.queries - first_query);
  i64 visible = pieces.visible(first_query + count - 1, in.keys);
  const auto [queries, scores, mask, output, upright, stride, pairs] = scratch;

  // An earlier task has most likely brought the other keys into the cache.
  constexpr i64 kMostKeysAhead = 256;
  const i64 unseen = task == 0 ? 0 : pieces.visible(first_query - 1, in.keys);
  const i64 ahead = index::min(visible - unseen, kMostKeysAhead);
  prefetch_rows(in.query.from(first_query, 0), index::min(2 * kWidth, in.queries - first_query),
                in.key_width);
  prefetch_rows(in.key.from(unseen, 0), ahead, in.key_width);
  prefetch_rows(in.value.from(unseen, 0), ahead, in.value_width);
  AttentionProducts<Shape, T, S> products(in, first_query, count, scratch);
  const bool is_masked = in.mask.data != nullptr;
  if constexpr (Pieces::kChangesScores)
    visible = is_masked ? without_hidden_keys(in, first_query, count, visible) : visible;

  OnlineSoftmax<Shape, Softmax, T> softmax;
  i64 first_key = 0;
  do {  // Once even without keys, which gives zeros.
    const i64 keys = index::min(block_keys, visible - first_key);
    products.score(first_key, keys);
    if constexpr (Pieces::kChangesScores) {
      if (is_masked) {
        pack(in.mask.from(first_query, first_key).transposed(), keys, count, mask, kWidth);
        for (i64 i = 0; i < keys * kWidth; i += kLanes) {
          store(scores + i, pieces.score(load(scores + i), load(mask + i)));
        }
      }
    }
    if constexpr (Pieces::kLimitsKeys)
      hide_keys<Shape>(pieces, scores, first_query, first_key, keys);
    softmax.absorb(scores, keys, output, first_key > 0 ? in.value_width : 0);
    products.weigh(first_key, keys, first_key > 0);
    first_key += keys;
  } while (first_key < visible);
  softmax.finish(in.value_width, first_query, count, scratch, epilogue);
}

/// The register tiles of the two products, which differ in what they can have left over.
template <class Keys, class Values>
struct AttentionRegisters : Keys {
  using ForKeys = Keys;
  using ForValues = Values;
};

}  // namespace ts
