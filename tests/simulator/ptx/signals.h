// What some of a block's warps wait for, while the others run.
#pragma once

#include <map>

#include "ptx/async_proxy.h"

namespace simulator {

/// An mbarrier. Its state is here, and its eight bytes of shared memory only hold kBytes.
struct MemoryBarrier {
  static constexpr u64 kBytes = 0x7FFF'BA22'7FFF'BA22;
  static constexpr i64 kMostCount = (1 << 20) - 1;

  u32 number = 0;
  u32 creator = 0;            ///< The thread that initialised it.
  bool is_published = false;  ///< That thread has since fenced it for the async proxy.
  u32 expected = 0;
  u32 pending = 0;
  i64 pending_bytes = 0;
  u32 phases = 0;   ///< That have ended.
  u32 awaited = 0;  ///< How many of those someone has waited for.
  u32 copied = 0;   ///< The phase that the last copy belongs to.
  Knowledge gathered = {};
  Knowledge completed = {};

  void arrive(u32 count);
  /// A copy takes away the bytes that it has brought.
  void expect(i64 bytes);

 private:
  void end_phase_if_done();
};

struct NamedBarrier {
  u32 threads = 0;
  u32 arrived = 0;  ///< A bit for each warp.
  u32 rounds = 0;
  Knowledge gathered = {};
  Knowledge completed = {};
};

struct Signals {
  std::map<u32, MemoryBarrier> memory_barriers;  ///< By address.
  std::map<u32, NamedBarrier> named_barriers;
  u32 spare_registers = 0;  ///< For setmaxnreg, counted for one lane.
  /// By warp group, the instructions that all of its warps must execute alike.
  std::map<u32, std::vector<const Instruction*>> scripts;
  /// It rises with whatever may let a warp go on. If all have waited in vain since, they hang.
  u64 events = 0;

  void check_at_end() const;
};

}  // namespace simulator
