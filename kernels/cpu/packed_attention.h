// Attention within each of some sequences, whose rows lie one after another.
#pragma once

#include "kernels/cpu/attention.h"

namespace ts {

/// Computes one register tile of one sequence's queries. `all` has the rows of every sequence, and
/// as many keys as the longest may have. `sequence` has its first row, its length, and whether its
/// mask is to be read.
template <class Shape, class Softmax, class T, class S, class Pieces, class Epilogue>
TS_INLINE void packed_attention(const Attention<T, S>& all, Matrix<i64> sequence, Pieces pieces,
                                i64 block_keys, i64 task, AttentionScratch<T> scratch,
                                Epilogue epilogue) {
  const i64 start = *sequence.at(0, 0);
  const i64 length = *sequence.at(0, 1);
  if (task * Shape::kWidth >= length) return;
  Attention<T, S> own = all;
  own.query = all.query.from(start, 0);
  own.key = all.key.from(start, 0);
  own.value = all.value.from(start, 0);
  own.mask.data = *sequence.at(0, 2) != 0 ? all.mask.at(start, 0) : nullptr;
  own.queries = own.keys = length;
  attention<Shape, Softmax>(own, pieces, block_keys, task, scratch, [&](Tile<T> tile) TS_LAMBDA {
    tile.first_row += start;
    tile.last_row += start;
    epilogue(tile);
  });
}

}  // namespace ts
