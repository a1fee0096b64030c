// Mbarriers, named barriers, proxy fences and setmaxnreg.
#include "instructions/signals.h"

#include "instructions/access.h"
#include "instructions/decode.h"

namespace simulator {
namespace {

constexpr u32 kBarrierBytes = sizeof(MemoryBarrier::kBytes);

u32 barrier_address(const Warp& warp, const Instruction& instruction, int lane) {
  const u64 address = address_of(warp, instruction, lane);
  if (space_of(instruction.space, address) != Space::shared)
    fail(CUDA_ERROR_INVALID_ADDRESS_SPACE, "an mbarrier lies in shared memory");
  check_alignment(address, kBarrierBytes);
  return u32(address);
}

MemoryBarrier& barrier_of(Warp& warp, const Instruction& instruction, int lane) {
  return memory_barrier_at(*warp.block, barrier_address(warp, instruction, lane),
                           warp.first_thread + lane);
}

/// In these four, the slot after the address has a count of arrivals or bytes, or a parity.
void initialise(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const u32 address = barrier_address(warp, instruction, lane);
    const u32 count = warp.row<u32>(instruction.slots[1])[lane];
    const u32 thread = warp.first_thread + lane;
    auto& all = warp.block->signals.memory_barriers;
    if (count == 0 || count > MemoryBarrier::kMostCount)
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an mbarrier cannot expect ", count, " arrivals");
    if (all.contains(address))
      fail(CUDA_ERROR_LAUNCH_FAILED, "the mbarrier at ", hex(address), " is initialised twice");
    if (all.size() == kMostMemoryBarriers)
      fail(CUDA_ERROR_NOT_SUPPORTED, "more than ", all.size(), " mbarriers are not simulated");
    warp.block->shared.write(address, kBarrierBytes, thread,
                             reinterpret_cast<const std::byte*>(&MemoryBarrier::kBytes));
    all.emplace(address, MemoryBarrier{u32(all.size()), thread, false, count, count});
  });
}

template <bool ExpectsBytes, bool Arrives>
void signal(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    MemoryBarrier& barrier = barrier_of(warp, instruction, lane);
    const u32 count = warp.row<u32>(instruction.slots[1])[lane];
    if (ExpectsBytes) barrier.expect(count);
    if (!Arrives) return;
    warp.block->shared.release(warp.first_thread, 1U << lane, barrier.gathered);
    barrier.arrive(ExpectsBytes ? 1 : count);
  });
  ++warp.block->signals.events;
}

/// It never times out, so its result in slot 2 is always true.
void await_parity(Warp& warp, const Instruction& instruction, Mask lanes) {
  const MemoryBarrier* last = nullptr;
  for_each_lane(lanes, [&](int lane) {
    if (warp.is_held) return;
    MemoryBarrier& barrier = barrier_of(warp, instruction, lane);
    const u32 parity = warp.row<u32>(instruction.slots[1])[lane];
    if (parity > 1) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a parity of ", parity);
    if (barrier.phases % 2 == parity) {
      return warp.hold(join("the mbarrier at ", hex(barrier_address(warp, instruction, lane)),
                            ", which lacks ", barrier.pending, " arrivals and ",
                            barrier.pending_bytes, " bytes"));
    }
    barrier.awaited = barrier.phases;
    if (std::exchange(last, &barrier) != &barrier)
      warp.block->shared.known_to(warp.first_thread).learn(barrier.completed);
  });
  if (!warp.is_held) warp.set_predicate(instruction.slots[2], kAllLanes, lanes);
}

template <bool IsForAllMemory>
void fence_for_async_proxy(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  if (IsForAllMemory) warp.block->shared.fence_proxy(warp.first_thread, lanes);
  for (auto& [address, barrier] : warp.block->signals.memory_barriers) {
    const u32 lane = barrier.creator - warp.first_thread;
    barrier.is_published |= lane < kLanes && (lanes >> lane & 1) != 0;
  }
}

/// In these two, the slots are the barrier's name and its count of threads.
void arrive_by_name(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32 name = warp.row<u32>(instruction.slots[0])[std::countr_zero(lanes)];
  const u32 threads = warp.row<u32>(instruction.slots[1])[std::countr_zero(lanes)];
  if (name > 15 || threads == 0 || threads % kLanes != 0)
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "there is no barrier ", name, " of ", threads, " threads");
  NamedBarrier& barrier = warp.block->signals.named_barriers[name];
  if (barrier.arrived != 0 && barrier.threads != threads) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "barrier ", name, " is for ", barrier.threads,
         " threads, not for ", threads);
  }
  if ((barrier.arrived >> warp.number() & 1) != 0)
    fail(CUDA_ERROR_LAUNCH_FAILED, "a warp arrives twice at barrier ", name);
  warp.block->shared.release(warp.first_thread, lanes, barrier.gathered);
  warp.awaited_round = barrier.rounds + 1;
  barrier.threads = threads;
  barrier.arrived |= 1U << warp.number();
  ++warp.block->signals.events;
  if (u32(std::popcount(barrier.arrived)) * kLanes < threads) return;
  barrier.completed = std::exchange(barrier.gathered, {});
  barrier.arrived = 0;
  ++barrier.rounds;
}

void await_by_name(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32 name = warp.row<u32>(instruction.slots[0])[std::countr_zero(lanes)];
  const NamedBarrier& barrier = warp.block->signals.named_barriers[name];
  if (barrier.rounds < warp.awaited_round) {
    return warp.hold(join("barrier ", name, ", which has ", std::popcount(barrier.arrived) * kLanes,
                          " of its ", barrier.threads, " threads"));
  }
  warp.block->shared.known_to(warp.first_thread).learn(barrier.completed);
}

/// The immediate is the new count.
template <bool Raises>
void set_registers(Warp& warp, const Instruction& instruction, Mask /*lanes*/) {
  const i32 more = instruction.immediate - i32(warp.member.registers);
  Signals& signals = warp.block->signals;
  if (warp.member.registers == 0)
    fail(CUDA_ERROR_NOT_SUPPORTED, "setmaxnreg is simulated only in a cubin");
  if (Raises ? more < 0 : more > 0) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "setmaxnreg cannot ", Raises ? "raise " : "lower ",
         warp.member.registers, " registers to ", instruction.immediate);
  }
  if (more > i32(signals.spare_registers)) return warp.hold(join(more, " more registers"));
  signals.spare_registers -= more;
  warp.member.registers = instruction.immediate;
  ++signals.events;
}

}  // namespace

MemoryBarrier& memory_barrier_at(Block& block, u32 address, u32 thread) {
  const auto found = block.signals.memory_barriers.find(address);
  if (found == block.signals.memory_barriers.end()) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "there is no mbarrier at ", hex(address),
         ", or this races with the thread that will initialise it");
  }
  const std::byte* bytes = block.shared.peek(address, kBarrierBytes, thread);
  if (std::memcmp(bytes, &MemoryBarrier::kBytes, kBarrierBytes) != 0)
    fail(CUDA_ERROR_LAUNCH_FAILED, "the mbarrier at ", hex(address), " has been overwritten");
  return found->second;
}

void decode_memory_barrier(Statement& statement) {
  statement.registers.kernel.has_signals = true;
  statement.take("cta");
  const Space space = statement.take_space();
  if (statement.take_type() != kType<u64>) statement.unknown();
  const auto emit = [&](Handler run, size_t address, std::vector<Slot> results = {}) {
    const bool has_count = address + 1 < statement.operands.size();
    const Operand count = has_count ? statement.operand(address + 1) : Operand{.value = 1};
    results.insert(results.begin(), statement.source(count, kType<u32>));
    return &emit_access(statement, run, space, statement.operand(address), kBarrierBytes, results);
  };
  if (statement.take("init")) {
    emit(initialise, 0);
  } else if (statement.take("arrive")) {
    statement.take("release");
    if (statement.operand(0).kind != Operand::Kind::sink) statement.unknown();
    emit(statement.take("expect_tx") ? signal<true, true> : signal<false, true>, 1);
  } else if (statement.take("expect_tx")) {
    statement.take("relaxed");
    emit(signal<true, false>, 0);
  } else if (statement.take("try_wait") && statement.take("parity")) {
    statement.take("acquire");
    emit(await_parity, 1, {statement.target(statement.operand(0), kType<bool>)})->flow =
        Flow::await;
  } else {
    statement.unknown();
  }
}

void decode_named_barrier(Statement& statement) {
  statement.registers.kernel.has_signals = true;
  const int kind = statement.take_any({"arrive", "sync"});
  if (kind < 0) statement.unknown();
  const std::vector slots = {statement.source(statement.operand(0), kType<u32>),
                             statement.source(statement.operand(1), kType<u32>)};
  statement.emit(arrive_by_name, slots).flow = Flow::converge;
  if (kind == 1) statement.emit(await_by_name, slots).flow = Flow::await;
}

void decode_proxy_fence(Statement& statement, bool is_for_mbarriers) {
  statement.registers.kernel.has_signals = true;
  const std::string rest = statement.take_rest();
  if (is_for_mbarriers ? rest != ".release.cluster"
                       : rest != ".async" && rest != ".async.shared::cta")
    statement.unknown();
  statement.emit(is_for_mbarriers ? fence_for_async_proxy<false> : fence_for_async_proxy<true>, {});
}

void decode_register_count(Statement& statement) {
  Kernel& kernel = statement.registers.kernel;
  kernel.has_signals = kernel.needs_sm_90a = true;
  const int action = statement.take_any({"dec", "inc"});
  if (action < 0 || statement.take_rest() != ".sync.aligned.u32") statement.unknown();
  const u64 count = statement.operand(0).value;
  if (count < 24 || count > 256 || count % 8 != 0) reject("setmaxnreg cannot take ", count);
  statement.emit(keep_in_step, {}).flow = Flow::converge;
  Instruction& change =
      statement.emit(action == 1 ? set_registers<true> : set_registers<false>, {});
  change.flow = Flow::await;
  change.immediate = i32(count);
}

}  // namespace simulator
