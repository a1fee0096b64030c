// A block's tile of a matrix product. Several stages of both operands are on their way into shared
// memory while one is multiplied.
#pragma once

#include "kernels/cuda/tensor_cores.h"

namespace ts {

/// One operand's part of a stage: `Outer` rows or columns. `Part` of them are one worker's.
template <class T, int Outer, int Part, int Depth, bool AlongDepth>
struct Panel {
  using Element = T;
  using Storage = Either<AlongDepth, Tile<T, Outer, Depth>, Tile<T, Depth, Outer>>;
  static constexpr int kOuter = Outer;
  static constexpr int kPart = Part;
  static constexpr int kWorkers = Outer / Part;
  static constexpr int kDepth = Depth;
  static constexpr bool kAlongDepth = AlongDepth;

  template <int Threads, class From>
  TS_INLINE static void fill(Storage tile, const From& from, Index outer, Index depth) {
    fetch<Threads>(tile, from, AlongDepth ? outer : depth, AlongDepth ? depth : outer);
  }
};

/// Each warp is a worker. If it is `Precise`, a product of f32 is three of TF32.
template <class Left, class Right, bool Precise = false>
class OnTensorCores {
 public:
  using A = Left;
  using B = Right;
  using Sum = f32;
  static constexpr int kThreads = A::kWorkers * B::kWorkers * kWarp;

  TS_INLINE void multiply(typename A::Storage a, typename B::Storage b) {
    using T = typename A::Element;
    using Operand = Factor<T, Precise>;
#pragma unroll
    for (int depth = 0; depth < A::kDepth; depth += kStep<T>) {
      Operand rows[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        rows[i] = Operand::of(load_fragment<Side::left, A::kAlongDepth>(a, top(), 16 * i, depth));
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const auto columns =
            Operand::of(load_fragment<Side::right, B::kAlongDepth>(b, left(), 16 * j, depth));
#pragma unroll
        for (int i = 0; i < kDown; ++i) sums_[i * kAcross + j].add_to_long_sum(rows[i], columns);
      }
    }
  }

  template <class Out>
  TS_INLINE void store() const {
#pragma unroll
    for (int n = 0; n < kDown * kAcross * 8; ++n) {
      Out::at(top() + n / 8 / kAcross * 16 + Sums::row_of(n % 8),
              left() + n / 8 % kAcross * 16 + Sums::column_of(n % 8)) = sums_[n / 8].at[n % 8];
    }
  }

 private:
  static constexpr int kDown = A::kPart / 16;
  static constexpr int kAcross = B::kPart / 16;

  TS_INLINE static int top() { return threadIdx.x / kWarp / B::kWorkers * A::kPart; }
  TS_INLINE static int left() { return threadIdx.x / kWarp % B::kWorkers * B::kPart; }

  Sums sums_[kDown * kAcross]{};
};

template <class Left, class Right>
using SplitOnTensorCores = OnTensorCores<Left, Right, true>;

/// Each thread is a worker, with fused multiply-adds in the operands' own precision.
template <class Left, class Right>
class OnThreads {
 public:
  using A = Left;
  using B = Right;
  using Sum = typename A::Element;
  static constexpr int kThreads = A::kWorkers * B::kWorkers;

  TS_INLINE void multiply(typename A::Storage a, typename B::Storage b) {
#pragma unroll
    for (int depth = 0; depth < A::kDepth; depth += kChunk) {
      Sum rows[kChunk][A::kPart];
      Sum columns[kChunk][B::kPart];
      load<A>(a, threadIdx.x / B::kWorkers, depth, rows);
      load<B>(b, threadIdx.x % B::kWorkers, depth, columns);
#pragma unroll
      for (int n = 0; n < kChunk * kSums; ++n) {
        Sum& sum = sums_[n % kSums];
        sum = ::fma(rows[n / kSums][n % kSums / B::kPart], columns[n / kSums][n % B::kPart], sum);
      }
    }
  }

  template <class Out>
  TS_INLINE void store() const {
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
      Out::at(outer_of<A>(threadIdx.x / B::kWorkers, n / B::kPart),
              outer_of<B>(threadIdx.x % B::kWorkers, n % B::kPart)) = sums_[n];
    }
  }

 private:
  static constexpr int kChunk = A::Storage::kChunk;
  static constexpr int kSums = A::kPart * B::kPart;

  /// Neighbouring workers read neighbouring chunks, which lie in different banks.
  template <class Of>
  TS_INLINE static int outer_of(int worker, int i) {
    constexpr int kTogether = Of::kAlongDepth ? 1 : kChunk;
    return (i / kTogether * Of::kWorkers + worker) * kTogether + i % kTogether;
  }

  template <class Of>
  TS_INLINE static void load(typename Of::Storage tile, int worker, int depth,
                             Sum (&to)[kChunk][Of::kPart]) {
#pragma unroll
    for (int n = 0; n < Of::kPart; ++n) {
      const int i = Of::kAlongDepth ? n : n / kChunk * kChunk;
      const int outer = outer_of<Of>(worker, i);
      const auto chunk = Pack<Sum, kChunk>::load(
          Of::kAlongDepth ? tile.at(outer, depth) : tile.at(depth + n % kChunk, outer));
#pragma unroll
      for (int e = 0; e < kChunk; ++e) {
        (Of::kAlongDepth ? to[e][i] : to[n % kChunk][i + e]) = chunk.at[e];
      }
    }
  }

  Sum sums_[kSums]{};
};

struct Product {
  Index rows;
  Index columns;
  Index depth;
};

/// The corner of block number `part`. Blocks that run together lie in a few rows, and so share
/// their operands in the L2 cache.
template <int Rows, int Columns>
TS_INLINE void find_corner(const Product& size, Index part, Index& top, Index& left) {
  constexpr Index kBand = 8;
  const Index across = (size.columns + Columns - 1) / Columns;
  const Index first = part / (kBand * across) * kBand;
  const Index height = index::min(kBand, (size.rows + Rows - 1) / Rows - first);
  const Index within = part - first * across;
  top = (first + within % height) * Rows;
  left = within / height * Columns;
}

/// Slab number `split` of the depth, in steps of `Step`. The last slabs may be empty.
template <int Step, int Splits>
struct Slab {
  TS_INLINE Slab(Index depth, Index split) {
    const Index all_steps = (depth + Step - 1) / Step;
    const Index most = (all_steps + Splits - 1) / Splits;
    first_step = split * most;
    steps = Splits == 1 ? most : index::max(index::min(most, all_steps - first_step), 0);
  }

  Index first_step;
  Index steps;
};

/// Sums over slab number `split` of the depth.
template <class Engine, int Stages, int Splits, int Vector, class Left, class Right, class Epilogue>
TS_INLINE void matmul(const Product& size, const Left& a, const Right& b, Index part, Index split,
                      Epilogue epilogue) {
  using A = typename Engine::A;
  using B = typename Engine::B;
  using T = typename A::Element;
  constexpr int kStage = A::Storage::kElements + B::Storage::kElements;
  const auto left_of = [](int stage) { return typename A::Storage{shared<T>() + stage * kStage}; };
  const auto right_of = [&](int stage) {
    return typename B::Storage{left_of(stage).data + A::Storage::kElements};
  };

  Index top = 0;
  Index left = 0;
  find_corner<A::kOuter, B::kOuter>(size, part, top, left);
  const Slab<A::kDepth, Splits> slab(size.depth, split);
  const auto start = [&](Index step, int stage) {
    if (step < slab.steps) {
      const Index depth = (slab.first_step + step) * A::kDepth;
      A::template fill<Engine::kThreads>(left_of(stage), a, top, depth);
      B::template fill<Engine::kThreads>(right_of(stage), b, left, depth);
    }
    end_batch();
  };

  Engine engine;
#pragma unroll
  for (int stage = 0; stage < Stages - 1; ++stage) start(stage, stage);
  int stage = 0;
  int freed = Stages - 1;
#pragma unroll 1
  for (Index step = 0; step < slab.steps; ++step) {
    await_batches<Stages - 2>();
    start(step + Stages - 1, freed);
    engine.multiply(left_of(stage), right_of(stage));
    freed = stage;
    stage = stage + 1 == Stages ? 0 : stage + 1;
  }
  await_batches<0>();

  using Out = Results<typename Engine::Sum, A::kOuter, B::kOuter>;
  engine.template store<Out>();
  Out::template deliver<Engine::kThreads, Vector>(top, left, size.rows, size.columns, epilogue);
}

/// The sum of what the slabs have left, `apart` elements from each other.
template <int Splits, int Vector, class T>
TS_INLINE Pack<T, Vector> sum_of_slabs(const T* first, i64 apart) {
  auto sum = Pack<T, Vector>::load(first);
#pragma unroll 8
  for (int split = 1; split < Splits; ++split) {
    const auto more = Pack<T, Vector>::load(first + split * apart);
#pragma unroll
    for (int e = 0; e < Vector; ++e) sum.at[e] += more.at[e];
  }
  return sum;
}

}  // namespace ts
