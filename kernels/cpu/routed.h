// A product in which each row has its own choice of right operand. Neighbours that make the same
// choice are multiplied together, so sorted rows read each matrix about once.
#pragma once

#include "kernels/cpu/matmul.h"

namespace ts {

/// Walks over runs of rows with one route, each of them one block at most. A task takes the runs
/// that start in its block of rows, so that the end of that block cuts none in two.
struct Runs {
  Matrix<i64> routes;  ///< One column.
  i64 rows;
  i64 block;
  i64 top;  ///< Of the task's block.
  i64 first = 0;
  i64 last = top;

  TS_INLINE Runs(Matrix<i64> routes, i64 rows, i64 block, i64 top)
      : routes(routes), rows(rows), block(block), top(top) {
    while (last > 0 && at(last - 1) == at(top)) --last;
  }

  TS_INLINE i64 at(i64 row) const { return *routes.at(row, 0); }

  TS_INLINE bool advance() {
    do {
      first = last;
      if (first >= index::min(top + block, rows)) return false;
      const i64 limit = index::min(first + block, rows);
      while (last < limit && at(last) == at(first)) ++last;
    } while (first < top);
    return true;
  }

  /// Reports a bad route, and replaces it with 0.
  TS_INLINE i64 route(i64 extent, Fault* fault) const {
    if (at(first) >= 0 && at(first) < extent) return at(first);
    *fault = {Fault::kBadIndex, at(first), extent};
    return 0;
  }
};

/// Computes the current run's rows, in the columns of block number `task`.
template <class Shape, class Access, class A, class B, class T, class Left, class Epilogue>
TS_INLINE void matmul_of_run(Product<A, B> product, const Runs& run, Blocks blocks, i64 task,
                             MatmulScratch<T, Left> scratch, Epilogue epilogue) {
  product.a = product.a.from(run.first, 0);
  product.rows = run.last - run.first;
  const auto in_its_place = [&](Tile<T> tile) TS_LAMBDA {
    tile.first_row += run.first;
    tile.last_row += run.first;
    epilogue(tile);
  };
  matmul<Shape, Access>(product, NoWindows{}, Absent{}, blocks,
                        task % index::ceil_div(product.columns, blocks.columns), scratch,
                        in_its_place);
}

}  // namespace ts
