// What instructions work on.
#pragma once

#include "ptx/shared_memory.h"
#include "ptx/signals.h"
#include "ptx/warp_group.h"

namespace simulator {

/// The threads that have come to a barrier that counts a predicate.
struct Tally {
  u32 threads = 0;
  u32 in_favour = 0;
};

struct Block {
  const Kernel& kernel;
  const Gpu& gpu;
  const std::vector<std::byte>& arguments;
  SharedMemory shared;
  Signals signals = {};
  BlockOrder order = {};
  Allocation* recent = nullptr;  ///< The one last reached, which needs no second check.
  Tally counting = {};
  Tally counted = {};
  u64 instructions = 0;
};

/// Lanes that are at the same instruction.
struct Path {
  u32 position;
  Mask lanes;
  bool is_waiting;  ///< For other lanes to come.
};

struct AsyncCopy {
  u32 address;
  u16 size;
  u16 lane;
  u32 group;
};

struct Warp {
  Block* block = nullptr;
  std::byte* registers = nullptr;
  u32 first_thread = 0;
  Mask live = 0;
  std::vector<Path> paths = {};
  const Instruction* current = nullptr;  ///< Where it last stopped.
  std::vector<std::byte> local = {};     ///< One lane's frame after another.
  std::vector<AsyncCopy> copies = {};
  std::array<u32, kLanes> committed_groups = {};
  std::string awaited = {};  ///< What holds some of its lanes up, in words.
  bool is_held = false;      ///< Set by an instruction that must run again.
  u32 awaited_round = 0;     ///< Of the named barrier that it last came to.
  GroupMember member = {};

  u32 number() const { return first_thread / kLanes; }
  void hold(std::string what) {
    awaited = std::move(what);
    is_held = true;
  }

  /// Values narrower than 4 bytes lie in the low bits of 4.
  template <class T>
  using Word = std::conditional_t<sizeof(T) == 8, u64, u32>;

  template <class T>
  Word<T>* row(Slot slot) const {
    return reinterpret_cast<Word<T>*>(registers + slot);
  }
  Mask& predicate(Slot slot) const { return *row<Mask>(slot); }
  void set_predicate(Slot slot, Mask value, Mask lanes) const {
    predicate(slot) = (predicate(slot) & ~lanes) | (value & lanes);
  }
};

template <class Visit>
void for_each_lane(Mask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// Runs the warp until it is at a barrier, is held up, or has no live lanes.
void run_warp(Warp& warp);

}  // namespace simulator
