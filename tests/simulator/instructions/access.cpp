// Loads and stores.
#include "instructions/access.h"

#include "instructions/decode.h"
#include "instructions/forms.h"

namespace simulator {
namespace {

std::byte* local_bytes(Warp& warp, u32 address, u32 size, int lane) {
  const size_t frame = warp.block->kernel.local_bytes;
  if (u64{address} + size > frame) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: ", size, " bytes at offset ", i32(address),
         " of ", frame, " bytes of local memory");
  }
  return &warp.local[lane * frame + address];
}

const std::byte* parameter_bytes(const Block& block, u32 address, u32 size) {
  if (u64{address} + size > block.arguments.size()) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: offset ", i32(address), " of the parameters");
  }
  return &block.arguments[address];
}

[[gnu::always_inline]] inline const std::byte* read_lane(Warp& warp, const Instruction& instruction,
                                                         u32 size, int lane) {
  const u64 address = address_of(warp, instruction, lane);
  check_alignment(address, size);
  Block& block = *warp.block;
  const u32 thread = warp.first_thread + lane;
  switch (space_of(instruction.space, address)) {
    case Space::shared:
      return instruction.is_coherent ? block.shared.update(address, size, thread)
                                     : block.shared.read(address, size, thread);
    case Space::local: return local_bytes(warp, address, size, lane);
    case Space::parameter: return parameter_bytes(block, address, size);
    default:
      return global_bytes(block, address, size,
                          instruction.is_coherent ? Access::atomic : Access::read);
  }
}

template <u32 Size>
void write_lane(Warp& warp, const Instruction& instruction, int lane, const std::byte* data) {
  const u64 address = address_of(warp, instruction, lane);
  check_alignment(address, Size);
  const Access access = instruction.is_coherent ? Access::atomic : Access::write;
  switch (space_of(instruction.space, address)) {
    case Space::shared:
      warp.block->shared.write(address, Size, warp.first_thread + lane, data);
      break;
    case Space::local: std::memcpy(local_bytes(warp, address, Size, lane), data, Size); break;
    case Space::parameter: fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a write to the kernel's parameters");
    default: std::memcpy(global_bytes(*warp.block, address, Size, access, data), data, Size);
  }
}

/// Whether the whole warp touches one run of global memory, which then needs only one check.
bool is_coalesced(const Warp& warp, const Instruction& instruction, u32 size, Mask lanes) {
  if (lanes != kAllLanes || instruction.space != Space::global || instruction.is_coherent)
    return false;
  const u64* addresses = warp.row<u64>(instruction.slots[0]);
  u64 strays = address_of(warp, instruction, 0) & (size - 1);
  for (u64 lane = 0; lane < kLanes; ++lane) strays |= addresses[lane] - addresses[0] - lane * size;
  return strays == 0;
}

template <class T, int Count>
void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr u32 kSize = sizeof(T) * Count;
  std::array<std::array<T, Count>, kLanes> data;
  if (is_coalesced(warp, instruction, kSize, lanes)) {
    const u64 address = address_of(warp, instruction, 0);
    std::memcpy(&data, global_bytes(*warp.block, address, sizeof(data), Access::read),
                sizeof(data));
  } else {
    data = {};
    for_each_lane(lanes, [&](int lane) {
      std::memcpy(&data[lane], read_lane(warp, instruction, kSize, lane), kSize);
    });
  }
  for (int i = 0; i < Count; ++i) {
    Row<Warp::Word<T>> row;
    for (int lane = 0; lane < kLanes; ++lane) row[lane] = data[lane][i];
    store_row(warp, instruction.slots[i + 1], row, lanes);
  }
}

template <class T, int Count>
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr u32 kSize = sizeof(T) * Count;
  std::array<std::array<T, Count>, kLanes> data;
  for (int i = 0; i < Count; ++i) {
    const auto* row = warp.row<T>(instruction.slots[i + 1]);
    for (int lane = 0; lane < kLanes; ++lane) data[lane][i] = T(row[lane]);
  }
  const auto* bytes = reinterpret_cast<const std::byte*>(&data);
  if (is_coalesced(warp, instruction, kSize, lanes)) {
    const u64 address = address_of(warp, instruction, 0);
    // Lanes that change nothing do not race, so a run that races is tried again lane by lane.
    try {
      std::memcpy(global_bytes(*warp.block, address, sizeof(data), Access::write, bytes), bytes,
                  sizeof(data));
      return;
    } catch (const Violation&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  for_each_lane(
      lanes, [&](int lane) { write_lane<kSize>(warp, instruction, lane, bytes + lane * kSize); });
}

struct Transfer {
  Handler load;
  Handler store;
};

template <class T>
constexpr std::array<Transfer, 4> kTransfersOf = {{{load<T, 1>, store<T, 1>},
                                                   {load<T, 2>, store<T, 2>},
                                                   {load<T, 4>, store<T, 4>},
                                                   {load<T, 8>, store<T, 8>}}};

const Transfer& take_transfer(Statement& statement, Type type, size_t count) {
  static constexpr std::array kTransfers = {kTransfersOf<u8>, kTransfersOf<u16>, kTransfersOf<u32>,
                                            kTransfersOf<u64>};
  const int count_shift = statement.take_any({"v2", "v4", "v8"}) + 1;
  if (type.bytes == 0 || count != size_t{1} << count_shift) statement.unknown();
  return kTransfers[std::countr_zero(u32(type.bytes))][count_shift];
}

/// The parameters of calls lie in local memory.
Space take_space_of(Statement& statement, const Operand& address) {
  const Space space = statement.take_space();
  return space == Space::parameter && address.space == Space::local ? Space::local : space;
}

/// The kernel's own parameters are in registers from the start.
void load_arguments(Statement& statement, Type type, const std::vector<Operand>& values,
                    u64 offset) {
  const Type word = type.bytes == 8 ? kType<u64> : kType<u32>;
  const auto in_register = [&](Slot slot) {
    return Operand{.kind = Operand::Kind::in_register, .slot = slot, .bytes = word.bytes};
  };
  for (const Operand& value : values) {
    const Slot from = statement.registers.argument(offset, type.bytes);
    apply(statement, "mov", word, {in_register(statement.target(value, type)), in_register(from)});
    offset += type.bytes;
  }
}

}  // namespace

std::byte* global_bytes(Block& block, u64 address, u32 size, Access access,
                        const std::byte* written) {
  if (!block.recent || !block.recent->holds(address, size)) {
    block.recent = &reach(address, size, &block.gpu);
  }
  Allocation& memory = *block.recent;
  std::byte* bytes = memory.at(address);
  if (access == Access::write && std::memcmp(bytes, written, size) == 0) access = Access::rewrite;
  if (access == Access::atomic) block.order.has_used_atomic = true;
  memory.history.note(memory.size, address - memory.base, size, access, block.order);
  return bytes;
}

Instruction& emit_access(Statement& statement, Handler run, Space space, const Operand& address,
                         u32 size, std::vector<Slot> slots) {
  if (space == Space::generic) space = address.space;
  if (space == Space::generic || space == Space::shared) {
    u32& grain = statement.registers.kernel.shared_grain;
    grain = std::min(grain, size);
  }
  slots.insert(slots.begin(), statement.source(address, kType<u64>));
  Instruction& instruction = statement.emit(run, slots);
  instruction.space = space;
  instruction.immediate = address.offset;
  return instruction;
}

bool take_ordering(Statement& statement) {
  statement.take("nc");
  statement.take_any({"weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  statement.take_any({"cta", "gpu", "sys"});
  statement.ignore_prefixed("L1::");
  statement.ignore_prefixed("L2::");
  return statement.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"}) >= 0;
}

void decode_load(Statement& statement) {
  const std::vector<Operand> values = statement.operand(0).elements();
  const Operand& address = statement.operand(1);
  const Space space = take_space_of(statement, address);
  const Type type = statement.take_type();
  const bool is_coherent = take_ordering(statement);
  const Handler run = take_transfer(statement, type, values.size()).load;
  if (address.space == Space::parameter) {
    return load_arguments(statement, type, values, address.value - kParameterWindow);
  }
  std::vector<Slot> slots;
  slots.reserve(values.size());
  for (const Operand& value : values) slots.push_back(statement.target(value, type));
  emit_access(statement, run, space, address, type.bytes * values.size(), slots).is_coherent =
      is_coherent;
}

void decode_store(Statement& statement) {
  const Operand& address = statement.operand(0);
  const std::vector<Operand> values = statement.operand(1).elements();
  const Space space = take_space_of(statement, address);
  const Type type = statement.take_type();
  const bool is_coherent = take_ordering(statement);
  const Handler run = take_transfer(statement, type, values.size()).store;
  std::vector<Slot> slots;
  slots.reserve(values.size());
  for (const Operand& value : values) slots.push_back(statement.source(value, type));
  emit_access(statement, run, space, address, type.bytes * values.size(), slots).is_coherent =
      is_coherent;
}

}  // namespace simulator
