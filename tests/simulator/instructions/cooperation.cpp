// What the threads of a warp or a block do together: barriers, shuffles and votes.
#include "instructions/decode.h"
#include "instructions/lanewise.h"

namespace simulator {
namespace {

/// Emits an instruction that waits for the lanes that the statement's last operand names.
Instruction& emit_converging(Statement& statement, Handler run, const std::vector<Slot>& slots) {
  if (!statement.take("sync") || statement.operands.empty()) statement.unknown();
  const Slot members = statement.source(statement.operands.back(), kType<u32>);
  Instruction& instruction = statement.emit(run, slots);
  instruction.flow = Flow::converge;
  instruction.members = members;
  return instruction;
}

/// The lanes that take part along with this one.
Mask group_of(const Warp& warp, const Instruction& instruction, int lane, Mask lanes) {
  return warp.row<u32>(instruction.members)[lane] & lanes;
}

void sync_warp(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  warp.block->shared.sync_warp(warp.first_thread, lanes);
}

void count_votes(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.block->counting.threads += std::popcount(lanes);
  warp.block->counting.in_favour += std::popcount(warp.predicate(instruction.slots[0]) & lanes);
}

enum Verdict : u8 { kCount, kAll, kAny, kUniform };

void read_votes(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto [threads, in_favour] = warp.block->counted;
  if (instruction.immediate == kCount) {
    for_each_lane(lanes, [&, count = in_favour](int lane) {
      warp.row<u32>(instruction.slots[0])[lane] = count;
    });
  } else {
    const bool holds = instruction.immediate == kAll ? in_favour == threads : in_favour > 0;
    warp.set_predicate(instruction.slots[0], holds ? kAllLanes : 0, lanes);
  }
}

enum class Shuffle : u8 { up, down, butterfly, index };

/// The slots are the result, whether its source was in range, the value, the distance and the
/// limits.
template <Shuffle Mode>
void shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto& slots = instruction.slots;
  Row<u32> result;
  Mask in_range = 0;
  for (i32 lane = 0; lane < kLanes; ++lane) {
    const i32 b = i32(warp.row<u32>(slots[3])[lane] & 31);
    const u32 limits = warp.row<u32>(slots[4])[lane];
    const i32 segment = i32(limits >> 8 & 31);
    const i32 bound = (lane & segment) | (i32(limits & 31) & ~segment);
    const std::array sources = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};
    const i32 wanted = sources[int(Mode)];
    const bool is_valid = Mode == Shuffle::up ? wanted >= bound : wanted <= bound;
    const i32 source = is_valid ? wanted : lane;
    const bool takes_part = (group_of(warp, instruction, lane, lanes) >> source & 1) != 0;
    result[lane] = takes_part ? warp.row<u32>(slots[2])[source] : u32(kPoison);
    in_range |= Mask{is_valid} << lane;
  }
  store_row(warp, slots[0], result, lanes);
  warp.set_predicate(slots[1], in_range, lanes);
}

void vote(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask votes = warp.predicate(instruction.slots[1]);
  for_each_lane(lanes, [&](int lane) {
    const Mask group = group_of(warp, instruction, lane, lanes);
    const Mask ballot = votes & group;
    if (instruction.immediate == kCount) {
      warp.row<u32>(instruction.slots[0])[lane] = ballot;
    } else {
      const std::array holds = {false, ballot == group, ballot != 0,
                                ballot == group || ballot == 0};
      warp.set_predicate(instruction.slots[0], holds[instruction.immediate] ? kAllLanes : 0,
                         1U << lane);
    }
  });
}

template <class T>
void reduce(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32* values = warp.row<u32>(instruction.slots[1]);
  Row<u32> result = {};
  for_each_lane(lanes, [&](int lane) {
    T a = T(values[lane]);
    for_each_lane(group_of(warp, instruction, lane, lanes) & ~(1U << lane), [&](int other) {
      const T b = T(values[other]);
      a = std::array<T, 6>{
          a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b}[instruction.immediate];
    });
    result[lane] = a;
  });
  store_row(warp, instruction.slots[0], result, lanes);
}

void active_mask(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) { warp.row<u32>(instruction.slots[0])[lane] = lanes; });
}

}  // namespace

void decode_barrier(Statement& statement) {
  if (statement.take("warp")) {
    emit_converging(statement, sync_warp, {});
    return;
  }
  statement.take("cta");
  statement.take("aligned");
  statement.registers.kernel.has_barrier = true;
  if (statement.operands.size() == 2) return decode_named_barrier(statement);
  if (statement.take("sync") && statement.operands.size() == 1) {
    statement.emit(nullptr, {}).flow = Flow::barrier;
    return;
  }
  const int verdict = statement.take_any({"popc", "and", "or"});
  if (!statement.take("red") || verdict < 0 || statement.operands.size() != 3) statement.unknown();
  statement.emit(count_votes, {statement.source(statement.operand(2), kType<bool>)}).flow =
      Flow::barrier;
  const Slot result = statement.target(statement.operand(0), statement.take_type());
  statement.emit(read_votes, {result}).immediate = verdict;
}

void decode_shuffle(Statement& statement) {
  constexpr std::array kModes = {shuffle<Shuffle::up>, shuffle<Shuffle::down>,
                                 shuffle<Shuffle::butterfly>, shuffle<Shuffle::index>};
  const int mode = statement.take_any({"up", "down", "bfly", "idx"});
  if (mode < 0) statement.unknown();
  const Type type = statement.take_type();
  std::vector<Operand> results = statement.operand(0).elements();
  results.push_back({.kind = Operand::Kind::sink});
  emit_converging(
      statement, kModes[mode],
      {statement.target(results[0], type), statement.target(results[1], kType<bool>),
       statement.source(statement.operand(1), type), statement.source(statement.operand(2), type),
       statement.source(statement.operand(3), type)});
}

void decode_vote(Statement& statement) {
  const int verdict = statement.take_any({"ballot", "all", "any", "uni"});
  if (verdict < 0) statement.unknown();
  const std::vector slots = {statement.target(statement.operand(0), statement.take_type()),
                             statement.source(statement.operand(1), kType<bool>)};
  emit_converging(statement, vote, slots).immediate = verdict;
}

void decode_warp_reduction(Statement& statement) {
  const int operation = statement.take_any({"add", "min", "max", "and", "or", "xor"});
  const Type type = statement.take_type();
  if (operation < 0 || !type.is_integer()) statement.unknown();
  const std::vector slots = {statement.target(statement.operand(0), type),
                             statement.source(statement.operand(1), type)};
  emit_converging(statement, type.is_signed() ? reduce<i32> : reduce<u32>, slots).immediate =
      operation;
}

void decode_active_mask(Statement& statement) {
  statement.emit(active_mask, {statement.target(statement.operand(0), statement.take_type())});
}

}  // namespace simulator
