// What matmul() needs to multiply many rows of bytes by packed weights.
#pragma once

#include "kernels/cuda/matmul.h"
#include "kernels/cuda/panels.h"

namespace ts {

/// The weights' part of a stage, as Panel is the activations'. Nibbles stay encoded there.
template <class Format, int Outer, int Part, int Depth>
struct PackedPanel {
  static constexpr int kOuter = Outer;
  static constexpr int kPart = Part;
  static constexpr int kWorkers = Outer / Part;
  static constexpr u32 kPanelBytes = Depth / kGroupDepth * Format::kGroupBytes;

  struct Storage {
    static constexpr u32 kElements = Outer / kPanelColumns * kPanelBytes;
    static_assert(kElements % 128 == 0, "the next stage's Tile must stay aligned");

    i8* data;

    /// Eight neighbouring lanes read two chunks from each of four lines, so each line's pairs are
    /// shuffled into other banks.
    TS_INLINE i8* at(u32 group, u32 offset) const {
      return data + group * Format::kGroupBytes + (offset ^ offset / kLineBytes % 4 * 32);
    }

    TS_INLINE GroupFragment fragment(u32 panel, u32 group) const {
      Format stored;
      stored.load([&](u32 offset, auto& word) {
        word = reinterpret_cast<decltype(word)>(*at(panel * (Depth / kGroupDepth) + group, offset));
      });
      return stored.decoded();
    }
  };

  template <int Threads>
  TS_INLINE static void fill(Storage tile, const Panels<Format>& from, Index left, Index depth) {
    constexpr u32 kAtOnce = Threads * sizeof(Chunk);
    const Index start = depth / kGroupDepth * Format::kGroupBytes;
#pragma unroll
    for (u32 done = 0; done < Storage::kElements; done += kAtOnce) {
      const u32 at = done + threadIdx.x * u32{sizeof(Chunk)};
      if (done + kAtOnce > Storage::kElements && at >= Storage::kElements) return;
      copy_async<sizeof(Chunk)>(
          shared_address(tile.at(at / Format::kGroupBytes, at % Format::kGroupBytes)),
          from.near(left / kPanelColumns + at / kPanelBytes, start + at % kPanelBytes));
    }
  }
};

/// Each warp is a worker.
template <class Left, class Right>
class OnIntegerCores {
 public:
  using A = Left;
  using B = Right;
  using Sum = i32;
  static constexpr int kThreads = A::kWorkers * B::kWorkers * kWarp;

  TS_INLINE void multiply(typename A::Storage a, typename B::Storage b) {
#pragma unroll
    for (int group = 0; group < A::kDepth / kGroupDepth; ++group) {
      Fragment rows[kDown / 2];
#pragma unroll
      for (int i = 0; i < kDown / 2; ++i)
        rows[i] = load_fragment<Side::right, true>(a, top(), 16 * i, group * kGroupDepth);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const GroupFragment weights = b.fragment(left() / kPanelColumns + j, group);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          const u32* words = rows[i / 2].words + i % 2 * 2;
          sums_[i * kAcross + j].add_product(words[0], words[1], weights);
        }
      }
    }
  }

  template <class Out>
  TS_INLINE void store() const {
#pragma unroll
    for (int n = 0; n < kDown * kAcross; ++n)
      sums_[n].template store<Out>(top() + n / kAcross * 8, left() + n % kAcross * kPanelColumns);
  }

 private:
  static constexpr int kDown = A::kPart / 8;
  static constexpr int kAcross = B::kPart / kPanelColumns;

  TS_INLINE static int top() { return threadIdx.x / kWarp / B::kWorkers * A::kPart; }
  TS_INLINE static int left() { return threadIdx.x / kWarp % B::kWorkers * B::kPart; }

  PanelSums sums_[kDown * kAcross];
};

}  // namespace ts
