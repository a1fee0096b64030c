// Checked access to the memory of any space.
#pragma once

#include "instructions/lanewise.h"
#include "ptx/statement.h"

namespace simulator {

/// An instruction that touches memory has the register of its address in slot 0.
inline u64 address_of(const Warp& warp, const Instruction& instruction, int lane) {
  return warp.row<u64>(instruction.slots[0])[lane] + instruction.immediate;
}

/// Emits such an instruction. The other slots follow the address.
Instruction& emit_access(Statement& statement, Handler run, Space space, const Operand& address,
                         u32 size, std::vector<Slot> slots);

/// Takes the modifiers for caching and ordering. Returns whether the access may not race.
bool take_ordering(Statement& statement);

inline void check_alignment(u64 address, u32 size) {
  if ((address & (size - 1)) == 0) return;
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: ", size, " bytes at ", hex(address));
}

inline Space space_of(Space declared, u64 address) {
  if (declared != Space::generic) return declared;
  switch (address >> kWindowShift << kWindowShift) {
    case kSharedWindow: return Space::shared;
    case kLocalWindow: return Space::local;
    case kParameterWindow: return Space::parameter;
    default: return Space::global;
  }
}

/// `written` is what a write is about to store.
std::byte* global_bytes(Block& block, u64 address, u32 size, Access access,
                        const std::byte* written = nullptr);

}  // namespace simulator
