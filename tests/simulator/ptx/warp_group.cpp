#include "ptx/warp_group.h"

#include <unordered_set>

#include "ptx/warp.h"

namespace simulator {

GroupMember::GroupMember(const Kernel& kernel, u32 thread_registers)
    : registers((thread_registers + 7) / 8 * 8), uses_(kernel.register_bytes / kSlotBytes) {}

void GroupMember::claim(const std::vector<Slot>& slots, u32 role) {
  for (const Slot slot : slots) {
    Use& use = uses_[slot / kSlotBytes];
    if (use.role != role && use.fences == fences_) {
      fail(CUDA_ERROR_LAUNCH_FAILED,
           "no wgmma.fence comes between this wgmma and the last use of one of its registers");
    }
    use = {open_group(), fences_, role};
  }
}

void GroupMember::issue(const GroupProduct& product) {
  claim(product.sums, u32(product.sums.size()));
  claim(product.left, kAsLeft);
  last_used_ = open_group();
}

u32 GroupMember::wait(u32 pending) {
  return ended_ = std::max(ended_, committed_ - std::min(pending, committed_));
}

void GroupMember::touch(const Instruction& instruction) {
  for (const Slot slot : instruction.slots) {
    Use& use = uses_[slot / kSlotBytes];
    if (use.group > ended_) {
      fail(CUDA_ERROR_LAUNCH_FAILED, "a register is touched while a wgmma that has it is in ",
           use.group > committed_ ? "flight, and not even committed" : "flight");
    }
    use = {0, fences_, 0};
  }
}

void watch_product_registers(Kernel& kernel) {
  if (kernel.products.empty()) return;
  std::unordered_set<Slot> watched;
  for (const GroupProduct& product : kernel.products) {
    watched.insert(product.sums.begin(), product.sums.end());
    watched.insert(product.left.begin(), product.left.end());
  }
  for (Instruction& instruction : kernel.code) {
    instruction.is_watched =
        std::ranges::any_of(instruction.slots, [&](Slot slot) { return watched.contains(slot); });
  }
}

void keep_in_step(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (lanes != kAllLanes) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the whole warp group must take part, not the lanes ",
         hex(lanes));
  }
  auto& script = warp.block->signals.scripts[warp.number() / kGroupWarps];
  if (warp.member.steps == script.size()) script.push_back(&instruction);
  if (const Instruction* theirs = script[warp.member.steps++]; theirs != &instruction) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the whole warp group must take part, but another warp ",
         "went to PTX line ", theirs->line);
  }
}

void check_groups_at_end(std::span<const Warp> warps) {
  for (const auto& [group, script] : warps[0].block->signals.scripts) {
    for (u32 i = group * kGroupWarps; i < (group + 1) * kGroupWarps; ++i) {
      const size_t steps = i < warps.size() ? warps[i].member.steps : 0;
      if (steps < script.size()) {
        fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the whole warp group must take part, but warp ", i,
             " never came to PTX line ", script[steps]->line);
      }
      if (warps[i].member.has_product_in_flight())
        fail(CUDA_ERROR_LAUNCH_FAILED, "warp ", i, " ends while a wgmma is in flight");
    }
  }
}

}  // namespace simulator
