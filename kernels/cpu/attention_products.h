// The two products of attention, for a register tile of queries. Each lane is a query.
#pragma once

#include "kernels/cpu/tile.h"

namespace ts {

/// Keys and values are of the type `S`, queries of `Q`, and the arithmetic is in `T`.
template <class T, class S = T, class Q = S>
struct Attention {
  Matrix<Q> query;
  Matrix<S> key;
  Matrix<S> value;
  Matrix<T> mask;
  i64 queries;
  i64 value_width;
  i64 key_width;
  i64 keys;
  T scale;
};

/// One thread's memory. The emitter lays it out. The first four are one register tile wide.
template <class T>
struct AttentionScratch {
  T* queries;
  T* scores;  ///< Of a block of keys.
  T* mask;
  T* output;
  T* upright;  ///< The output, with a row for each query.
  i64 upright_stride;
  void* pairs;  ///< Of bf16, for a block's keys, or twice its values.
};

/// c = a b or c += a b, for a b that is one register tile wide.
template <class Shape, class S, class Lane, class T>
TS_INLINE void multiply_panel(typename Shape::Engine& engine, i64 rows, Matrix<S> a, const Lane* b,
                              i64 depth, T* c, bool accumulate) {
  Prefetcher<0> none{};
  const Strip<typename Shape::Engine, Lane, Shape::kVectors> strip{b, Shape::kWidth};
  for (i64 row = 0; row < rows; row += Shape::kRows) {
    multiply_on<Shape>(engine, index::min(i64{Shape::kRows}, rows - row), a.from(row, 0), strip,
                       depth, c + row * Shape::kWidth, accumulate, none);
  }
}

/// Keys and values are read where they lie, and the softmax's weights are a panel as they are.
template <class Shape, class T, class S>
class AttentionProducts {
 public:
  TS_INLINE AttentionProducts(const Attention<T>& in, i64 first_query, i64 count,
                              const AttentionScratch<T>& scratch)
      : in_(in), scratch_(scratch) {
    pack(in.query.from(first_query, 0).transposed(), in.key_width, count, scratch.queries,
         Shape::kWidth);
    for (i64 i = 0; i < in.key_width * Shape::kWidth; i += kLanes)
      store(scratch.queries + i, load(scratch.queries + i) * in.scale);
  }

  TS_INLINE void score(i64 first_key, i64 keys) {
    multiply_panel<typename Shape::ForKeys>(engine_, keys, in_.key.from(first_key, 0),
                                            scratch_.queries, in_.key_width, scratch_.scores,
                                            false);
  }

  /// Adds the values to the output, by the weights that have replaced the scores.
  TS_INLINE void weigh(i64 first_key, i64 keys, bool accumulate) {
    multiply_panel<typename Shape::ForValues>(engine_, in_.value_width,
                                              in_.value.from(first_key, 0).transposed(),
                                              scratch_.scores, keys, scratch_.output, accumulate);
  }

 private:
  const Attention<T>& in_;
  const AttentionScratch<T>& scratch_;
  typename Shape::Engine engine_;
};

/// An engine for bf16 takes neighbours along the depth in pairs, so values and weights are
/// repacked.
template <class Shape>
class AttentionProducts<Shape, f32, bf16> {
 public:
  TS_INLINE AttentionProducts(const Attention<f32, bf16>& in, i64 first_query, i64 count,
                              const AttentionScratch<f32>& scratch)
      : in_(in), scratch_(scratch) {
    Engine::pack_panel(in.query.from(first_query, 0).transposed(), in.key_width, count,
                       as_pairs(scratch.queries), kWidth);
  }

  TS_INLINE void score(i64 first_key, i64 keys) {
    Matrix<bf16> rows = in_.key.from(first_key, 0);
    if (rows.column_stride != 1) {
      const i64 stride = padded(in_.key_width);
      pack(rows.as_stored(), keys, in_.key_width, static_cast<u16*>(scratch_.pairs), stride);
      rows = {static_cast<const bf16*>(scratch_.pairs), stride, 1};
    }
    multiply_panel<typename Shape::ForKeys>(engine_, keys, rows, as_pairs(scratch_.queries),
                                            in_.key_width, scratch_.scores, false);
    for (i64 key = 0; key < keys; ++key) {
#pragma unroll
      for (i64 i = 0; i < kWidth; i += kLanes) {
        f32* place = scratch_.scores + key * kWidth + i;
        store(place, load(place) * in_.scale);
      }
    }
  }

  TS_INLINE void weigh(i64 first_key, i64 keys, bool accumulate) {
    const i64 pairs = index::ceil_div(keys, i64{2});
    auto* const paired = static_cast<u32*>(scratch_.pairs);
    pair_weights(keys);
    const i64 width = padded(in_.value_width);
    Engine::pack_panel(in_.value.from(first_key, 0), keys, in_.value_width, paired, width);
    Matrix<bf16> columns{reinterpret_cast<const bf16*>(paired), 2, width};
    if constexpr (HasTiles<Engine>) {  // A tile's rows must be contiguous.
      u32* turned = paired + pairs * width;
      pack(Matrix<u32>{paired, 1, width}, in_.value_width, pairs, turned, padded(pairs));
      columns = {reinterpret_cast<const bf16*>(turned), 2 * padded(pairs), 1};
    }
    multiply_panel<typename Shape::ForValues>(engine_, in_.value_width, columns,
                                              as_pairs(scratch_.scores), 2 * pairs, scratch_.output,
                                              accumulate);
  }

 private:
  using Engine = typename Shape::Engine;
  static constexpr i64 kWidth = Shape::kWidth;

  TS_INLINE static u32* as_pairs(f32* data) { return reinterpret_cast<u32*>(data); }
  TS_INLINE static i64 padded(i64 count) { return index::ceil_div(count, kLanes) * kLanes; }

  /// In place. A NaN may get lost here, as the total of the weights has it too.
  TS_INLINE void pair_weights(i64 keys) {
    u32* const weights = as_pairs(scratch_.scores);
    const auto rounded = [&](i64 key, i64 i)
                             TS_LAMBDA { return load(weights + key * kWidth + i) + 0x8000; };
    for (i64 key = 0; key < keys; key += 2) {
#pragma unroll
      for (i64 i = 0; i < kWidth; i += kLanes) {
        const Vec<u32> second = key + 1 < keys ? rounded(key + 1, i) & 0xFFFF0000 : splat<u32>(0);
        store(weights + key / 2 * kWidth + i, rounded(key, i) >> 16 | second);
      }
    }
  }

  const Attention<f32, bf16>& in_;
  const AttentionScratch<f32>& scratch_;
  Engine engine_;
};

}  // namespace ts
