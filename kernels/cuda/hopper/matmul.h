// The tiles of a matrix product on Hopper. The next tile's operands arrive during the epilogue.
#pragma once

#include "kernels/cuda/hopper/wgmma.h"
#include "kernels/cuda/matmul.h"

namespace ts {

/// The consumers share the rows of each tile, or with `TakeTurns` have whole tiles in turn, so that
/// one multiplies during the other's epilogue.
template <class T, int Rows, int Columns, bool LeftAlongDepth, bool RightAlongDepth, int Consumers,
          bool TakeTurns, int Stages, int Splits, int Vector>
class HopperProduct {
  static constexpr int kTurns = TakeTurns ? Consumers : 1;

 public:
  static constexpr int kConsumers = Consumers;
  using Order = Turns<kTurns>;

  TS_INLINE int next_in_turn() const { return owner_; }

  template <class Epilogue>
  TS_INLINE void produce(const Product& size, const Mapped& a, const Mapped& b, Index part,
                         Index split, const Epilogue& /*epilogue*/) {
    const Task task(size, part, split);
#pragma unroll 1
    for (int step = task.first_step; step < task.first_step + task.steps; ++step) {
      const Stage stage = ring_.claim();
      Left::fetch(stage, a, task.top, step * kDepth);
      Right::fetch({stage.address + Left::kBytes, stage.filled}, b, task.left, step * kDepth);
    }
  }

  template <class Epilogue>
  TS_INLINE void consume(const Product& size, const Mapped& /*a*/, const Mapped& /*b*/, Index part,
                         Index split, const Epilogue& epilogue) {
    const Task task(size, part, split);
    const bool is_mine = !TakeTurns || owner_ == consumer_number();
    owner_ = (owner_ + 1) % kTurns;
    if (!is_mine) return ring_.skip(task.steps);

    const int first_row = TakeTurns ? 0 : consumer_number() * kDown * kGroupRows;
    GroupSums<T, Columns> sums[kDown];
    Order::take();
#pragma unroll 1
    for (int step = 0; step < task.steps; ++step) {
      const u32 stage = ring_.await();
      multiply(sums, Left(stage, first_row), Right(stage + Left::kBytes, 0));
      await_products<1>();
      if (step > 0) ring_.release(1);
    }
    Order::pass();
    await_products<0>();
    if (task.steps > 0) ring_.release();
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      pin(sums[i].at);
      sums[i].template deliver<Vector>(space_.results(), task.top + first_row + i * kGroupRows,
                                       task.left, size.rows, size.columns, epilogue);
    }
  }

 private:
  static constexpr int kDepth = kStripWidth;
  static constexpr int kReaders = Consumers / kTurns;
  static constexpr int kDown = Rows / kReaders / kGroupRows;
  using Left = Strips<Rows, kDepth, LeftAlongDepth>;
  using Right = Strips<Columns, kDepth, RightAlongDepth>;

  /// A tile's corner, and its slab of the depth.
  struct Task {
    TS_INLINE Task(const Product& size, Index part, Index split) {
      find_corner<Rows, Columns>(size, part, top, left);
      const Slab<kDepth, Splits> slab(size.depth, split);
      first_step = int(slab.first_step);
      steps = int(slab.steps);
    }

    Index top;
    Index left;
    int first_step;
    int steps;
  };

  TS_INLINE static void multiply(GroupSums<T, Columns> (&sums)[kDown], Left left, Right right) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) pin(sums[i].at);
    begin_products();
#pragma unroll
    for (int n = 0; n < kDepth / kGroupStep * kDown; ++n)
      sums[n % kDown].multiply(left, n % kDown * kGroupRows, right, n / kDown * kGroupStep);
    end_products();
  }

  SharedSpace<Consumers> space_;
  Ring<Stages, Left::kBytes + Right::kBytes, kReaders> ring_{space_};
  int owner_ = 0;  ///< Of the next tile.
};

}  // namespace ts
