// The register tile, which matrix products and attention are built from.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

/// A finished block of a result, as an epilogue gets it. Its rows are padded to whole vectors.
template <class T>
struct Tile {
  const T* data;
  i64 stride;
  i64 first_row;
  i64 last_row;
  i64 first_column;
  i64 last_column;

  TS_INLINE Vec<T> at(i64 row, i64 column) const {
    return load(data + (row - first_row) * stride + (column - first_column));
  }
};

/// The localities of __builtin_prefetch.
constexpr int kIntoL1 = 3;
constexpr int kIntoL2 = 2;

/// Walks over the memory that will be needed next, a little with each step of a product, so that
/// it arrives from DRAM while the arithmetic goes on. The memory is runs of bytes, evenly spaced.
template <int Lines, int Level = kIntoL2>
struct Prefetcher {
  const char* run;
  i64 run_bytes;
  i64 run_stride;
  i64 pace;  ///< Bytes from one prefetch to the next.
  i64 position = 0;

  TS_INLINE void step() {
#pragma unroll
    for (int line = 0; line < Lines; ++line) {
      __builtin_prefetch(run + position, 0, Level);
      position += pace;
      if (run_stride != 0 && position >= run_bytes) [[unlikely]] {
        position -= run_bytes;
        run += run_stride;
      }
    }
  }
};

/// Such an engine has registers of its own, and its member multiply() takes the place of
/// multiply_rows().
template <class Engine>
concept HasTiles = Engine::kHasTiles;

/// The shape of the register tile. `Remainders` has bit n set if n rows can be left over. A step
/// goes `Unroll` into the depth, and if that is `Ragged`, some of it may be left over too.
template <class Multiplier, int Rows, int Vectors, int Remainders, int Unroll, bool Ragged>
struct Registers {
  using Engine = Multiplier;
  static constexpr int kRows = Rows;
  static constexpr int kVectors = Vectors;
  static constexpr int kRemainders = Remainders;
  static constexpr int kUnroll = Unroll;
  static constexpr bool kRagged = Ragged;
  static constexpr i64 kWidth = Vectors * i64{kLanes};
};

/// The right operand of a register tile, as lanes of the engine's. It may span panels, each
/// `Vectors` wide.
template <class Engine, class T, int Vectors>
struct Strip {
  const T* data;
  i64 row_stride;
  i64 panel_stride = 0;

  TS_INLINE Strip from(i64 k) const {
    return {data + k * (row_stride / Engine::kTerms), row_stride, panel_stride};
  }
  TS_INLINE Strip every(i64 rows) const { return {data, row_stride * rows, panel_stride}; }
  TS_INLINE auto at(i64 k, int v) const {
    return Engine::load_right(data + v / Vectors * panel_stride +
                              k * (row_stride / Engine::kTerms) + v % Vectors * i64{kLanes});
  }
};

/// Calls `step` for each `Terms` of the depth, and prefetches on the way. Tiles that are not `Full`
/// are too few to be worth the time that unrolling takes to compile.
template <class Shape, bool Full, int Terms, class Ahead, class Step>
TS_INLINE void walk_depth(i64 depth, Ahead& ahead, Step step) {
  i64 k = 0;
  if constexpr (Full) {
    for (; k + Shape::kUnroll <= depth; k += Shape::kUnroll) {
      ahead.step();
#pragma unroll
      for (int u = 0; u < Shape::kUnroll; u += Terms) step(k + u);
    }
  }
  if constexpr (!Full || Shape::kRagged) {
    for (; k < depth; k += Terms) {
      if (!Full && k % Shape::kUnroll == 0) ahead.step();
      step(k);
    }
  }
}

/// Calls body(a, b, depth) for the parts of the depth in which a's rows are evenly spaced.
template <class A, class B, class Body>
TS_INLINE void for_pieces(A a, B b, i64 depth, Body body) {
  if constexpr (requires { a.windows; }) {
    a.for_pieces(b, depth, body);
  } else {
    body(a, b, depth);
  }
}

/// c = a b, or c += a b, for the first `Rows` and `Vectors` of a register tile. c is dense.
template <class Shape, int Rows, int Vectors, class A, class B, class T, class Ahead>
TS_INLINE void multiply_tile(A a, B b, i64 depth, T* c, bool accumulate, Ahead& ahead) {
  using Engine = typename Shape::Engine;
  Vec<T> sums[Rows * Vectors] = {};
  const auto place = [&](int i) TS_LAMBDA {
    return c + i / Vectors * Shape::kWidth + i % Vectors * kLanes;
  };
  if (accumulate) {
#pragma unroll
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = load(place(i));
  }
  for_pieces(a, b, depth, [&](auto left, auto right, i64 count) TS_LAMBDA {
    const auto step = [&](i64 k) TS_LAMBDA {
      decltype(right.at(k, 0)) across[Vectors];
#pragma unroll
      for (int v = 0; v < Vectors; ++v) across[v] = right.at(k, v);
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const auto down = Engine::load_left(left.at(row, k));
#pragma unroll
        for (int v = 0; v < Vectors; ++v) {
          sums[row * Vectors + v] = Engine::multiply_add(sums[row * Vectors + v], down, across[v]);
        }
      }
    };
    walk_depth<Shape, Rows == Shape::kRows && Vectors == Shape::kVectors, Engine::kTerms>(
        count, ahead, step);
  });
#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i) store(place(i), sums[i]);
}

/// The same for any number of rows up to those of the register tile, largest pieces first.
template <class Shape, int Vectors = Shape::kVectors, int Rows = Shape::kRows, class A, class B,
          class T, class Ahead>
TS_INLINE void multiply_rows(i64 rows, A a, B b, i64 depth, T* c, bool accumulate, Ahead& ahead) {
  if constexpr (Rows == Shape::kRows || (Shape::kRemainders >> Rows & 1) != 0) {
    if (rows >= Rows) {
      multiply_tile<Shape, Rows, Vectors>(a, b, depth, c, accumulate, ahead);
      rows -= Rows;
      a = a.from(Rows, 0);
      c += Rows * Shape::kWidth;
    }
  }
  if constexpr (Rows > 1)
    multiply_rows<Shape, Vectors, Rows - 1>(rows, a, b, depth, c, accumulate, ahead);
}

/// The same on any engine.
template <class Shape, int Vectors = Shape::kVectors, class... Arguments>
TS_INLINE void multiply_on(typename Shape::Engine& engine, Arguments&&... arguments) {
  if constexpr (HasTiles<typename Shape::Engine>) {
    engine.template multiply<Shape::kRagged>(arguments...);
  } else {
    multiply_rows<Shape, Vectors>(arguments...);
  }
}

}  // namespace ts
