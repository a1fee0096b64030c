// A block whose first warp group has tiles copied into shared memory, while the others use them.
#pragma once

#include "kernels/cuda/memory.h"

namespace ts {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarp;

/// The producer is -1. The shuffle tells ptxas that a warp's lanes agree.
TS_INLINE int consumer_number() {
  return __shfl_sync(kWholeWarp, int(threadIdx.x / kGroupThreads), 0) - 1;
}

/// An mbarrier. A phase ends when all have arrived, and all the bytes that they expect have too.
struct Barrier {
  u32 address;

  TS_INLINE void create(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  TS_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  TS_INLINE void arrive_and_expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Only the parity of the phase counts. That before the first has ended from the start.
  TS_INLINE void await(u32 phase) const {
    u32 has_ended = 0;
    do {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          " selp.u32 %0, 1, 0, p; }"
          : "=r"(has_ended)
          : "r"(address), "r"(phase % 2)
          : "memory");
    } while (has_ended == 0);
  }
};

/// Gives out a block's shared memory. codegen/cuda/warp_groups.cpp knows how much that is.
template <int Consumers>
class SharedSpace {
 public:
  /// It starts with this much for each consuming warp's results.
  static constexpr u32 kResultsOfWarp = 16 * 64;

  TS_INLINE static f32* results() {
    return shared<f32>() + (threadIdx.x - kGroupThreads) / kWarp * kResultsOfWarp;
  }
  TS_INLINE u32 barriers(u32 count) { return (barriers_ += 8 * count) - 8 * count; }
  TS_INLINE u32 tiles(u32 bytes) { return (tiles_ += bytes) - bytes; }

 private:
  static constexpr u32 kBarrierBytes = 256;
  static constexpr u32 kSwizzleRepeat = 1024;

  u32 barriers_ = shared_address(shared<f32>() + Consumers * kGroupWarps * kResultsOfWarp);
  u32 tiles_ = (barriers_ + kBarrierBytes + kSwizzleRepeat - 1) & ~(kSwizzleRepeat - 1);
};

/// Room for a copy, and the barrier that counts its bytes.
struct Stage {
  u32 address;
  Barrier filled;
};

/// Stages that the producer fills in turn, and that `Readers` warp groups each read and release.
template <u32 Stages, u32 Bytes, u32 Readers>
class Ring {
 public:
  template <class Space>
  TS_INLINE explicit Ring(Space& space)
      : barriers_(space.barriers(2 * Stages)), tiles_(space.tiles(Stages * Bytes)) {
    if (threadIdx.x != 0) return;
#pragma unroll
    for (u32 stage = 0; stage < Stages; ++stage) {
      filled(stage).create(1);
      emptied(stage).create(Readers * kGroupWarps);
    }
  }

  /// The producer must then copy exactly `Bytes`.
  TS_INLINE Stage claim() {
    const u32 turn = taken_++;
    emptied(turn).await(turn / Stages - 1);  // A new barrier counts the phase before 0 as over.
    filled(turn).arrive_and_expect(Bytes);
    return {address_of(turn), filled(turn)};
  }

  /// The address of the next stage, once it is full.
  TS_INLINE u32 await() {
    const u32 turn = taken_++;
    filled(turn).await(turn / Stages);
    return address_of(turn);
  }

  /// Gives back the stage that was awaited `age` before the latest.
  TS_INLINE void release(u32 age = 0) const {
    if (threadIdx.x % kWarp == 0) emptied(taken_ - 1 - age).arrive();
  }

  /// Passes over stages that are another consumer's.
  TS_INLINE void skip(u32 count) { taken_ += count; }

 private:
  TS_INLINE u32 address_of(u32 turn) const { return tiles_ + turn % Stages * Bytes; }
  TS_INLINE Barrier filled(u32 turn) const { return {barriers_ + turn % Stages * 8}; }
  TS_INLINE Barrier emptied(u32 turn) const { return {filled(turn).address + Stages * 8}; }

  u32 barriers_;
  u32 tiles_;
  u32 taken_ = 0;
};

/// `Count` consumers take turns at the tensor cores, so that the others do the rest of their work
/// meanwhile. Each has a named barrier, at which the one before it arrives.
template <int Count>
struct Turns {
  TS_INLINE static void begin() {
    if (consumer_number() == Count - 1) pass();
  }
  TS_INLINE static void take() {
    if (Count == 1) return;
    asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer_number()), "n"(2 * kGroupThreads)
                 : "memory");
  }
  TS_INLINE static void pass() {
    if (Count == 1) return;
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + (consumer_number() + 1) % Count),
                 "n"(2 * kGroupThreads)
                 : "memory");
  }
  /// Takes the turn that was passed last, so that no barrier is left half way.
  TS_INLINE static void end(int next) {
    if (consumer_number() == next) take();
  }
};

/// Calls work(tile, run) for this block's share of the tiles, in the producer and in each consumer.
/// `run` is the Block's produce() or its consume().
template <class Block, class Work>
TS_INLINE void share_tiles(Index tiles, Work work) {
  // The producer's registers go to the consumers. One consumer has all that it can use anyway.
  constexpr bool kMovesRegisters = Block::kConsumers > 1;
  constexpr int kOfProducer = Block::kConsumers == 2 ? 40 : 32;
  constexpr int kOfConsumer = Block::kConsumers == 2 ? 232 : 160;
  Block block;
  if (threadIdx.x == 0) {  // The copy engine must see the new barriers too.
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
  }
  __syncthreads();
  const auto each_tile = [&](auto run) {
#pragma unroll 1
    for (Index tile = blockIdx.x; tile < tiles; tile += gridDim.x) work(tile, run);
  };
  if (consumer_number() < 0) {
    if (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kOfProducer));
    if (threadIdx.x == 0) each_tile([&](const auto&... given) { block.produce(given...); });
  } else {
    if (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kOfConsumer));
    Block::Order::begin();
    each_tile([&](const auto&... given) { block.consume(given...); });
    Block::Order::end(block.next_in_turn());
  }
}

}  // namespace ts
