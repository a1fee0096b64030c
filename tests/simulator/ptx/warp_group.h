// The rules for four warps that work together, and for the registers that wgmma uses meanwhile.
#pragma once

#include <span>

#include "ptx/program.h"

namespace simulator {

constexpr u32 kGroupWarps = 4;

/// One warp's side of it.
class GroupMember {
 public:
  GroupMember() = default;
  GroupMember(const Kernel& kernel, u32 thread_registers);

  void fence() { ++fences_; }
  void issue(const GroupProduct& product);
  void commit() { ++committed_; }
  /// Returns how many groups have now ended.
  u32 wait(u32 pending);
  /// The number of the group that a wgmma would join. The first is 1.
  u32 open_group() const { return committed_ + 1; }
  bool has_product_in_flight() const { return last_used_ > ended_; }

  /// For any other instruction that has one of those registers.
  void touch(const Instruction& instruction);

  u32 registers = 0;  ///< Of each thread.
  size_t steps = 0;   ///< Into its group's script.

 private:
  static constexpr u32 kSlotBytes = 32;  ///< The fewest.
  static constexpr u32 kAsLeft = 1;

  struct Use {
    u32 group = 0;   ///< Of the last wgmma that had it.
    u32 fences = 0;  ///< That came before its last use.
    u32 role = 0;    ///< Of that use: kAsLeft, the count of a wgmma's sums, or 0 for no wgmma.
  };

  void claim(const std::vector<Slot>& slots, u32 role);

  std::vector<Use> uses_;
  u32 fences_ = 0;
  u32 committed_ = 0;
  u32 ended_ = 0;
  u32 last_used_ = 0;
};

/// Marks the instructions that GroupMember::touch() must see.
void watch_product_registers(Kernel& kernel);

/// Fails unless the whole warp executes this, and the others of its group do at the same point.
void keep_in_step(Warp& warp, const Instruction& instruction, Mask lanes);
void check_groups_at_end(std::span<const Warp> warps);

}  // namespace simulator
