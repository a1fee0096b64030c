// Divergence. The path that is furthest behind runs, which brings paths together where they meet.
#include "ptx/warp.h"

#include <utility>

namespace simulator {
namespace {

/// Blocks run one after another, so one that spins on another would never end.
constexpr u64 kMostInstructionsOfBlock = u64{1} << 31;

void park(Warp& warp, u32 position, Mask lanes, bool is_waiting = false) {
  if (lanes == 0) return;
  auto place = warp.paths.begin();
  while (place != warp.paths.end() && place->position < position) ++place;
  if (place != warp.paths.end() && place->position == position) {
    *place = {position, place->lanes | lanes, false};
  } else {
    warp.paths.insert(place, {position, lanes, is_waiting});
  }
}

Mask members_of(const Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32* named = warp.row<u32>(instruction.members);
  Mask members = 0;
  for (int lane = 0; lane < kLanes; ++lane) members |= (lanes >> lane & 1) != 0 ? named[lane] : 0;
  if ((lanes & ~members) != 0) {
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lanes ", hex(lanes & ~members),
         " are not in the mask");
  }
  return members & warp.live;
}

enum class Outcome : u8 { goes_on, parked, at_barrier };

/// Carries out an instruction that may split, end or hold up the path. `position` is past it.
Outcome steer(Warp& warp, const Instruction& instruction, u32& position, Mask lanes, Mask active) {
  if (instruction.flow == Flow::branch) {
    if (warp.block->instructions > kMostInstructionsOfBlock) {
      fail(CUDA_ERROR_LAUNCH_TIMEOUT, "the block seems never to end");
    }
    if (active == lanes && warp.paths.empty()) {
      position = instruction.immediate;
      return Outcome::goes_on;
    }
    park(warp, instruction.immediate, active);
    park(warp, position, lanes & ~active);
    return Outcome::parked;
  }
  if (instruction.flow == Flow::exit) {
    warp.live &= ~active;
    for (Path& path : warp.paths) path.is_waiting = false;
    park(warp, position, lanes & ~active);
    return Outcome::parked;
  }
  if (instruction.flow == Flow::await) {
    instruction.run(warp, instruction, active);
    if (!std::exchange(warp.is_held, false)) return Outcome::goes_on;
    park(warp, position - 1, active, true);
    park(warp, position, lanes & ~active);
    return Outcome::parked;
  }
  if ((members_of(warp, instruction, active) & ~lanes) != 0) {
    park(warp, position - 1, lanes, true);
    return Outcome::parked;
  }
  if (instruction.run) instruction.run(warp, instruction, active);
  if (instruction.flow == Flow::converge) return Outcome::goes_on;
  park(warp, position, lanes);
  return Outcome::at_barrier;
}

/// Runs the lanes until they park, at the latest at `meeting`, where the next path is.
Outcome run_path(Warp& warp, u32 position, Mask lanes, u32 meeting) {
  const Instruction* code = warp.block->kernel.code.data();
  u64& executed = warp.block->instructions;
  while (position != meeting) {
    const Instruction& instruction = code[position++];
    const Mask active = lanes & (warp.predicate(instruction.guard) ^ instruction.guard_flip);
    ++executed;
    if (active == 0) continue;
    warp.current = &instruction;
    if (instruction.is_watched) [[unlikely]]
      warp.member.touch(instruction);
    if (instruction.flow == Flow::next) [[likely]] {
      instruction.run(warp, instruction, active);
    } else if (const Outcome outcome = steer(warp, instruction, position, lanes, active);
               outcome != Outcome::goes_on) {
      return outcome;
    }
  }
  park(warp, position, lanes);
  return Outcome::parked;
}

}  // namespace

void run_warp(Warp& warp) {
  warp.awaited.clear();
  for (Path& path : warp.paths) path.is_waiting = false;
  while (!warp.paths.empty()) {
    auto place = std::ranges::find(warp.paths, false, &Path::is_waiting);
    if (place == warp.paths.end()) {
      if (!warp.awaited.empty()) return;
      warp.current = &warp.block->kernel.code[warp.paths[0].position];
      fail(CUDA_ERROR_LAUNCH_FAILED, "divergent synchronisation: the lanes ",
           hex(warp.paths[0].lanes), " wait here for lanes that wait elsewhere");
    }
    const Path path = *place;
    place = warp.paths.erase(place);
    const u32 meeting = place == warp.paths.end() ? ~0U : place->position;
    if (run_path(warp, path.position, path.lanes, meeting) == Outcome::at_barrier) break;
  }
  warp.awaited.clear();
}

}  // namespace simulator
