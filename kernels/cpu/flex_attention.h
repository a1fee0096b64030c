// Attention with a rule for each score. It computes only the keys that some query of a tile sees.
#pragma once

#include "kernels/cpu/score_rule.h"

namespace ts {

/// Computes the queries of register tile number `task`.
template <class Shape, class Softmax, class T, class Rule, class Epilogue>
TS_INLINE void flex_attention(const Attention<T>& in, const BlockTable& table, Rule rule,
                              i64 block_keys, i64 task, AttentionScratch<T> scratch,
                              Epilogue epilogue) {
  constexpr i64 kWidth = Shape::kWidth;
  const Range queries = Range{0, in.queries}.part(task * kWidth, kWidth);
  prefetch_rows(in.query.from(queries.first, 0), index::min(2 * kWidth, in.queries - queries.first),
                in.key_width);
  AttentionProducts<Shape, T, T> products(in, queries.first, queries.count(), scratch);
  OnlineSoftmax<Shape, Softmax, T> softmax;
  fill_with_zeros(scratch.output, in.value_width * kWidth);
  table.for_each_range(in.keys, block_keys, queries, [&](Range block) TS_LAMBDA {
    const Visibility<Shape> visibility(table, rule.see, block, queries,
                                       reinterpret_cast<i32*>(scratch.mask));
    const Range keys = visibility.rows();
    if (keys.is_empty()) return;
    products.score(keys.first, keys.count());
    rule.change(scratch.scores, keys, queries);
    visibility.hide(scratch.scores);
    softmax.absorb(scratch.scores, keys.count(), scratch.output, in.value_width);
    products.weigh(keys.first, keys.count(), true);
  });
  softmax.finish(in.value_width, queries.first, queries.count(), scratch, epilogue);
}

}  // namespace ts
