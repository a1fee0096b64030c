// cp.async.bulk.tensor, from global to shared memory.
#include "device/tensor_map.h"
#include "instructions/access.h"
#include "instructions/decode.h"
#include "instructions/forms.h"
#include "instructions/group_layouts.h"
#include "instructions/signals.h"

namespace simulator {
namespace {

using Corner = std::array<i64, TensorMap::kMostAxes>;

TensorMap tensor_map_at(Block& block, u64 address) {
  const Space space = space_of(Space::generic, address);
  if (space != Space::parameter && space != Space::global) {
    fail(CUDA_ERROR_INVALID_ADDRESS_SPACE,
         "a tensor map must be a __grid_constant__ parameter, or lie in global memory");
  }
  check_alignment(address, 64);
  TensorMap map;
  if (space == Space::global) {
    std::memcpy(&map, global_bytes(block, address, sizeof(CUtensorMap), Access::read), sizeof map);
  } else if (u32(address) + sizeof(CUtensorMap) <= block.arguments.size()) {
    std::memcpy(&map, &block.arguments[u32(address)], sizeof map);
  } else {
    map.magic = 0;
  }
  if (map.magic != TensorMap::kMagic)
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "there is no encoded tensor map at ", hex(address));
  return map;
}

/// Line number `line` of the box. What lies outside the tensor is zero.
void read_line(Block& block, const TensorMap& map, const Corner& corner, u32 line,
               std::vector<std::byte>& bytes) {
  std::ranges::fill(bytes, std::byte{0});
  u64 address = map.address;
  for (u32 axis = 1; axis < map.rank; line /= map.box[axis++]) {
    const i64 position = corner[axis] + line % map.box[axis];
    if (u64(position) >= map.extents[axis]) return;
    address += position * map.strides[axis];
  }
  const i64 first = std::max<i64>(corner[0], 0);
  const i64 end = std::min(corner[0] + map.box[0], i64(map.extents[0]));
  if (first >= end) return;
  const u64 size = (end - first) * map.strides[0];
  std::memcpy(&bytes[(first - corner[0]) * map.strides[0]],
              global_bytes(block, address + first * map.strides[0], size, Access::read), size);
}

/// Returns the bytes of the box.
u32 copy_box(Block& block, const TensorMap& map, const Corner& corner, u32 to, u32 thread,
             Phase completion) {
  // A GPU lets a swizzled box start within the pattern, but wgmma would then misread it.
  check_alignment(to, group_layouts::period_of(map.swizzle_bytes));
  if (corner[0] * i64(map.strides[0]) % kChunkBytes != 0)
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: a box starts at element ", corner[0]);
  u32 lines = 1;
  for (u32 axis = 1; axis < map.rank; ++axis) lines *= map.box[axis];
  std::vector<std::byte> bytes(map.box[0] * map.strides[0]);
  u32 copied = 0;
  for (u32 line = 0; line < lines; ++line) {
    read_line(block, map, corner, line, bytes);
    for (size_t at = 0; at < bytes.size(); at += kChunkBytes, copied += kChunkBytes) {
      block.shared.copy_chunk(group_layouts::swizzled(to + copied, map.swizzle_bytes), thread,
                              &bytes[at], completion);
    }
  }
  return copied;
}

/// The slots after the destination are the map, the mbarrier, and `Rank` coordinates.
template <u32 Rank>
void copy_tensor(Warp& warp, const Instruction& instruction, Mask lanes) {
  Block& block = *warp.block;
  for_each_lane(lanes, [&](int lane) {
    const u32 thread = warp.first_thread + lane;
    const TensorMap map = tensor_map_at(block, warp.row<u64>(instruction.slots[1])[lane]);
    if (map.rank != Rank)
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, Rank, " coordinates for a map of rank ", map.rank);
    MemoryBarrier& barrier =
        memory_barrier_at(block, warp.row<u32>(instruction.slots[2])[lane], thread);
    if (!barrier.is_published)
      fail(CUDA_ERROR_LAUNCH_FAILED, "no fence has shown this mbarrier to the async proxy");
    Corner corner = {};
    for (u32 i = 0; i < Rank; ++i) corner[i] = i32(warp.row<u32>(instruction.slots[3 + i])[lane]);
    barrier.copied = barrier.phases + 1;
    barrier.expect(-i64{copy_box(block, map, corner, u32(address_of(warp, instruction, lane)),
                                 thread, {barrier.number, barrier.copied})});
  });
  ++block.signals.events;
}

Slot address_slot(Statement& statement, Operand address, Type type) {
  if (address.offset != 0)
    address = compute(statement, "add", type, {address, {.value = u64(i64{address.offset})}});
  return statement.source(address, type);
}

}  // namespace

void decode_tensor_copy(Statement& statement) {
  constexpr std::array kCopies = {copy_tensor<1>, copy_tensor<2>, copy_tensor<3>, copy_tensor<4>,
                                  copy_tensor<5>};
  statement.registers.kernel.has_signals = true;
  statement.take("tile");
  const int last_axis = statement.take_any({"1d", "2d", "3d", "4d", "5d"});
  const std::string rest = statement.take_rest();
  const std::vector<Operand> source = statement.operand(1).elements();
  const bool is_load = rest == ".tensor.shared::cluster.global.mbarrier::complete_tx::bytes" ||
                       rest == ".tensor.shared::cta.global.mbarrier::complete_tx::bytes";
  if (!is_load || source.size() != 2 || std::ssize(source[1].elements()) != last_axis + 1)
    statement.unknown();
  std::vector slots = {address_slot(statement, source[0], kType<u64>),
                       address_slot(statement, statement.operand(2), kType<u32>)};
  for (const Operand& it : source[1].elements()) slots.push_back(statement.source(it, kType<i32>));
  emit_access(statement, kCopies.at(last_axis), Space::shared, statement.operand(0), kChunkBytes,
              slots);
}

}  // namespace simulator
