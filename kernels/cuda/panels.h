// Packed weights in global memory, and their product with bytes on tensor cores.
//
// A panel has 32 columns, and interleaves four rows of each into a word. So a lane's one wide load
// is a register for each of four columns. Weights are mma's left operand, which has 16 lines, and
// activations its right one, which has 8, so that few rows waste little.
#pragma once

#include "kernels/cuda/tensor_cores.h"

namespace ts {

/// The columns of a panel, and the depth of a group, which is one step of mma.
constexpr int kPanelColumns = 32;
constexpr int kGroupDepth = kStep<i8>;
/// Of a word for each column.
constexpr u32 kLineBytes = kPanelColumns * sizeof(u32);

template <class Format>
struct Panels {
  const char* data;
  Index count;
  Index bytes;  ///< Of each.

  /// All panels may have more bytes than an Index counts.
  /// Beyond the edges it gives another chunk. That meets zeros, or gives results that nobody takes.
  TS_INLINE const Chunk* near(Index panel, Index offset) const {
    return reinterpret_cast<const Chunk*>(data + i64{panel < count ? panel : count - 1} * bytes +
                                          (offset < bytes ? offset : 0));
  }
};

template <class Format, class T>
TS_INLINE Panels<Format> panels_at(const T* data, Index count, Index bytes) {
  return {reinterpret_cast<const char*>(data), count, bytes};
}

/// A lane's part of a group: a word for each of its columns, from each half of the depth.
struct GroupFragment {
  Chunk early;
  Chunk late;

  /// Where `early` lies in the group.
  TS_INLINE static u32 offset() {
    return lane_in_group() * kLineBytes + lane_group() * u32{sizeof(Chunk)};
  }
};

// A format is a lane's part of a group as it is stored. read(offset, word) fetches a piece of it.

struct Bytes {
  static constexpr u32 kGroupBytes = 8 * kLineBytes;

  GroupFragment words;

  template <class Read>
  TS_INLINE void load(Read read) {
    read(GroupFragment::offset(), words.early);
    read(GroupFragment::offset() + kGroupBytes / 2, words.late);
  }
  TS_INLINE GroupFragment decoded() const { return words; }
};

/// ir::nibbles describes them. Each column's step and lowest integer follow all the halves.
struct Nibbles {
  static constexpr u32 kHalvesBytes = 4 * kLineBytes;
  static constexpr u32 kGroupBytes = kHalvesBytes + 2 * kPanelColumns;

  Chunk halves;
  u64 ranges;

  template <class Read>
  TS_INLINE void load(Read read) {
    read(GroupFragment::offset(), halves);
    read(kHalvesBytes + lane_group() * u32{sizeof(ranges)}, ranges);
  }

  TS_INLINE GroupFragment decoded() const {
    constexpr u32 kLargestStep = 17;
    constexpr u32 kTops = 0x80808080;
    GroupFragment it;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const auto pair = u32(ranges >> column / 2 * 32);
      const u32 step = ::min(pair >> column % 2 * 16 & 0xFF, kLargestStep);
      const u32 lowest = __byte_perm(pair, 0, column % 2 == 0 ? 0x1111 : 0x3333);
      const auto four = [&](u32 bits) {
        // No product passes its byte. The top bits are added apart, so that no sum does either.
        const u32 rise = (bits & 0x0F0F0F0F) * step;
        return ((rise & ~kTops) + (lowest & ~kTops)) ^ ((rise ^ lowest) & kTops);
      };
      it.early.parts[column] = four(halves.parts[column]);
      it.late.parts[column] = four(halves.parts[column] >> 4);
    }
    return it;
  }
};

/// A lane's part of the results of 8 rows and a panel: four neighbours in each of two rows.
class PanelSums {
 public:
  /// The two words are the lane's of the rows, from each half of the group's depth.
  TS_INLINE void add_product(u32 early, u32 late, const GroupFragment& weights) {
#pragma unroll
    for (int column = 0; column < 4; column += 2) {
      asm volatile(
          "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+r"(at_[column][0]), "+r"(at_[column][1]), "+r"(at_[column + 1][0]),
            "+r"(at_[column + 1][1])
          : "r"(weights.early.parts[column]), "r"(weights.early.parts[column + 1]),
            "r"(weights.late.parts[column]), "r"(weights.late.parts[column + 1]), "r"(early),
            "r"(late));
    }
  }

  template <class Out>
  TS_INLINE void store(int top, int left) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      Pack<i32, 4> pack;
#pragma unroll
      for (int column = 0; column < 4; ++column) pack.at[column] = at_[column][row];
      pack.store(&Out::at(top + 2 * lane_in_group() + row, left + 4 * lane_group()));
    }
  }

 private:
  i32 at_[4][2]{};
};

}  // namespace ts
