// The cache-tiled matrix product. The left operand is read where it lies, unless it is asked to be
// packed. The right one is read in panels, packed here or, for frozen weights, beforehand.
#pragma once

#include "kernels/cpu/gathered.h"
#include "kernels/cpu/left.h"
#include "kernels/cpu/scaled_codes.h"
#include "kernels/cpu/tile.h"

namespace ts {

template <class A, class B>
struct Product {
  Matrix<A> a;
  Matrix<B> b;
  i64 rows;
  i64 columns;
  i64 depth;
};

/// A task computes one block of the result, a slab of the depth at a time.
struct Blocks {
  i64 rows;
  i64 columns;
  i64 depth;
};

/// One thread's memory. The emitter lays it out.
template <class T, class Left>
struct MatmulScratch {
  T* sums;  ///< Of a block.
  u8* panel;
  LeftScratch<Left> left;
};

/// How a product gets at its operands.
template <i64 PackedWidth, bool PacksLeft, int Lines, int Level, int LastVectors,
          class Encoding = Absent>
struct OperandAccess {
  /// How the panels encode groups of weights, if they do.
  using Codes = Encoding;
  /// If it is not 0, b is already laid out in panels of this width.
  static constexpr i64 kPackedWidth = PackedWidth;
  static constexpr bool kPacksLeft = PacksLeft;
  /// The prefetches in each step of a register tile, and the cache that they fill.
  static constexpr int kLines = Lines;
  static constexpr int kLevel = Level;
  /// If it is not 0, the last columns fill only this many vectors.
  static constexpr int kLastVectors = LastVectors;
};

/// The parts of b that register tiles take.
template <class A, class B, class T, class Shape, class Access, class Gatherer>
struct Panels {
  using Engine = typename Shape::Engine;
  static constexpr bool kIsPacked = Access::kPackedWidth != 0;
  static constexpr i64 kStride = kIsPacked ? Access::kPackedWidth : Shape::kWidth;
  using Codes = typename Access::Codes;
  using Lane = typename Engine::template Lane<B>;

  const Product<A, B>& product;
  Gatherer gatherer;
  u8* buffer;

  /// Of that many elements of b.
  TS_INLINE static constexpr i64 bytes(i64 count) {
    if constexpr (kIsPresent<Codes>) return count / kGroup * Codes::kGroupBytes;
    return count * i64{kIsPacked ? sizeof(Lane) / Engine::kTerms : sizeof(B)};
  }

  TS_INLINE const u8* start(i64 k, i64 column) const {
    if constexpr (!kIsPacked) return reinterpret_cast<const u8*>(product.b.at(k, column));
    return reinterpret_cast<const u8*>(product.b.data) +
           bytes((column / kStride * product.depth + k) * kStride +
                 column % kStride * Engine::kTerms);
  }

  TS_INLINE auto get(i64 k, i64 depth, i64 column, i64 columns) const {
    if constexpr (kIsPresent<Codes>) {
      using Decoded = typename Engine::template Lane<T>;
      const typename Codes::template Strip<Engine, Decoded, kStride> codes{start(k, column)};
      if constexpr (Codes::kStayInRegisters) {
        return codes;
      } else {
        codes.decode(depth, reinterpret_cast<Decoded*>(buffer));
        return strip(reinterpret_cast<const Decoded*>(buffer), depth);
      }
    } else if constexpr (kIsPacked) {
      return strip(reinterpret_cast<const Lane*>(start(k, column)), product.depth);
    } else {
      auto* panel = reinterpret_cast<typename Engine::template Lane<T>*>(buffer);
      if constexpr (!kIsPresent<Gatherer>) {
        Engine::pack_panel(product.b.from(k, column), depth, columns, panel, kStride);
      } else if constexpr (requires { Engine::encode_right; }) {
        auto* plain = reinterpret_cast<B*>(buffer);
        gatherer.template pack<kStride, 1>(product.b.data, depth, column, columns, plain);
        Engine::encode_right(plain, depth, kStride);
      } else {
        gatherer.template pack<kStride, Engine::kTerms>(product.b.data, depth, column, columns,
                                                        panel);
      }
      return strip(panel, depth);
    }
  }

  template <class Held>
  TS_INLINE static Strip<Engine, Held, kStride / kLanes> strip(const Held* data, i64 depth) {
    return {data, kStride, depth / Engine::kTerms * kStride};
  }

  /// Fetches a panel over the course of `tiles` register tiles.
  TS_INLINE Prefetcher<Access::kLines, Access::kLevel> prefetcher(i64 k, i64 depth, i64 column,
                                                                  i64 tiles) const {
    constexpr i64 kRow = bytes(Shape::kWidth * kGroup) / kGroup;
    const auto* first = reinterpret_cast<const char*>(start(k, column));
    const i64 steps = index::max(tiles * Access::kLines, i64{1});
    const i64 pace = index::min(index::ceil_div(kRow * Shape::kUnroll, steps), i64{64});
    if (kIsPacked)
      return {first, kRow * Engine::kTerms,
              kStride == Shape::kWidth ? 0 : bytes(kStride * Engine::kTerms), pace};
    if (product.b.row_stride == 1)
      return {first, bytes(depth), bytes(product.b.column_stride), pace};
    // A row of the panel may start anywhere in a line of the cache.
    return {first, kRow + 64, bytes(product.b.row_stride),
            index::min(pace + pace * 64 / kRow, i64{64})};
  }
};

template <class Shape, class Access, class... Arguments>
TS_INLINE void multiply_columns(i64 columns, Arguments&&... arguments) {
  if constexpr (Access::kLastVectors != 0) {
    if (columns < Shape::kWidth) return multiply_on<Shape, Access::kLastVectors>(arguments...);
  }
  multiply_on<Shape>(arguments...);
}

/// Computes block number `task`, and hands each finished tile to the epilogue while it is hot.
template <class Shape, class Access, class A, class B, class Spacing, class Gatherer, class T,
          class Left, class Epilogue>
TS_INLINE void matmul(const Product<A, B>& product, Spacing windows, Gatherer gatherer,
                      Blocks blocks, i64 task, MatmulScratch<T, Left> scratch, Epilogue epilogue) {
  constexpr i64 kWidth = Shape::kWidth;
  const i64 blocks_across = index::ceil_div(product.columns, blocks.columns);
  const i64 first_row = task / blocks_across * blocks.rows;
  const i64 first_column = task % blocks_across * blocks.columns;
  const i64 rows = index::min(blocks.rows, product.rows - first_row);
  const i64 last_column = index::min(first_column + blocks.columns, product.columns);
  const Panels<A, B, T, Shape, Access, Gatherer> panels{product, gatherer, scratch.panel};
  typename Shape::Engine engine;
  LeftBlock<typename Shape::Engine, A, Left, Spacing, Access::kPacksLeft> left(
      product.a, windows, first_row, rows, scratch.left);

  i64 k = 0;
  do {  // Once even for an empty depth, which gives zeros.
    const i64 depth = index::min(blocks.depth, product.depth - k);
    const bool finishes = k + depth == product.depth;
    // After a block's last panel comes the next block, which this thread will most likely take.
    const i64 next_k = finishes ? 0 : k + depth;
    const i64 next_column = finishes ? last_column % product.columns : first_column;
    left.move_to(k, depth);
    if constexpr (kIsPresent<Gatherer>) gatherer.move_to(k, depth);
    for (i64 column = first_column; column < last_column; column += kWidth) {
      const i64 columns = index::min(kWidth, last_column - column);
      const auto strip = panels.get(k, depth, column, columns);
      const i64 tiles = index::ceil_div(rows, Shape::kRows);
      auto ahead = column + columns < last_column
                       ? panels.prefetcher(k, depth, column + columns, tiles)
                       : panels.prefetcher(next_k, depth, next_column, tiles);

      for (i64 row = 0; row < rows; row += Shape::kRows) {
        const i64 height = index::min(i64{Shape::kRows}, rows - row);
        const i64 top = first_row + row;
        T* sums = product.depth <= blocks.depth
                      ? scratch.sums
                      : scratch.sums + (column - first_column) * blocks.rows + row * kWidth;
        multiply_columns<Shape, Access>(columns, engine, height, left.from(row), strip, depth, sums,
                                        k > 0, ahead);
        if (finishes) epilogue(Tile<T>{sums, kWidth, top, top + height, column, column + columns});
      }
    }
    k += depth;
  } while (k < product.depth);
}

}  // namespace ts
