// cp.async. The bytes move at once, but nobody may touch them until their thread has waited.
#include "instructions/access.h"
#include "instructions/decode.h"
#include "instructions/forms.h"

namespace simulator {
namespace {

/// The slots after the destination are the source, the size, and how much of that to read.
void copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const u64 to = address_of(warp, instruction, lane);
    const u64 from = warp.row<u64>(instruction.slots[1])[lane];
    const u32 size = warp.row<u32>(instruction.slots[2])[lane];
    const u32 read = warp.row<u32>(instruction.slots[3])[lane];
    check_alignment(to, size);
    check_alignment(from, size);
    if (read > size)
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "cp.async reads ", i32(read), " of ", size, " bytes");
    std::array<std::byte, 16> data = {};
    if (read > 0) std::memcpy(&data, global_bytes(*warp.block, from, read, Access::read), read);
    warp.block->shared.begin_copy(to, size, warp.first_thread + lane, data.data());
    warp.copies.push_back({u32(to), u16(size), u16(lane), warp.committed_groups[lane]});
  });
}

void commit(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  for_each_lane(lanes, [&](int lane) { ++warp.committed_groups[lane]; });
}

/// The immediate is how many of the latest groups may stay in flight.
void wait(Warp& warp, const Instruction& instruction, Mask lanes) {
  std::erase_if(warp.copies, [&](const AsyncCopy& copy) {
    const u32 age = warp.committed_groups[copy.lane] - copy.group;
    if ((lanes >> copy.lane & 1) == 0 || age <= u32(instruction.immediate)) return false;
    warp.block->shared.end_copy(copy.address, copy.size, warp.first_thread + copy.lane);
    return true;
  });
}

void decode_copy(Statement& statement) {
  const Operand& size = statement.operand(2);
  const bool is_allowed =
      size.value == 16 || (statement.take("ca") && (size.value == 4 || size.value == 8));
  if (!is_allowed || !statement.take("global") || statement.take_space() != Space::shared) {
    statement.unknown();
  }
  take_ordering(statement);
  Operand from = statement.operand(1);
  if (from.offset != 0)
    from = compute(statement, "add", kType<u64>, {from, {.value = u64(i64{from.offset})}});
  Operand read = statement.operands.back();
  if (read.kind == Operand::Kind::in_register && read.bytes == 0) {
    read = compute(statement, "selp", kType<u32>, {{.value = 0}, size, read});
  }
  emit_access(statement, copy, Space::shared, statement.operand(0), size.value,
              {statement.source(from, kType<u64>), statement.source(size, kType<u32>),
               statement.source(read, kType<u32>)});
}

}  // namespace

void decode_async_copy(Statement& statement) {
  if (!statement.take("async")) statement.unknown();
  if (statement.take("bulk")) {
    decode_tensor_copy(statement);
  } else if (statement.take("commit_group")) {
    statement.emit(commit, {});
  } else if (statement.take("wait_group")) {
    statement.emit(wait, {}).immediate = i32(statement.operand(0).value);
  } else if (statement.take("wait_all")) {
    statement.emit(commit, {});
    statement.emit(wait, {});
  } else {
    decode_copy(statement);
  }
}

}  // namespace simulator
