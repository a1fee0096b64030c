// Atomic updates and fences.
#include "instructions/access.h"
#include "instructions/decode.h"

namespace simulator {
namespace {

/// The slots after the address are the old value and two operands.
template <class Function, class T>
void update(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto& slots = instruction.slots;
  for_each_lane(lanes, [&](int lane) {
    const u64 address = address_of(warp, instruction, lane);
    check_alignment(address, sizeof(T));
    std::byte* place = space_of(instruction.space, address) == Space::shared
                           ? warp.block->shared.update(address, sizeof(T), warp.first_thread + lane)
                           : global_bytes(*warp.block, address, sizeof(T), Access::atomic);
    T old;
    std::memcpy(&old, place, sizeof(T));
    const T updated = Function{}(old, lane_value<T>(warp.registers + slots[2], lane),
                                 lane_value<T>(warp.registers + slots[3], lane));
    std::memcpy(place, &updated, sizeof(T));
    warp.row<T>(slots[1])[lane] = to_word(old);
  });
}

template <class... T, class Function>
Handler update_for(Type type, Function /*function*/) {
  Handler found = nullptr;
  ((found = kType<T> == type ? update<Function, T> : found), ...);
  return found;
}

template <class Half>
Half add_halves(Half a, Half b) {
  return narrow<Half>(f64{widen(a)} + widen(b));
}

template <class Half>
constexpr auto kAddPairs = [](u32 a, u32 b, u32) {
  return u32{add_halves(Half{u16(a >> 16)}, Half{u16(b >> 16)}).bits} << 16 |
         add_halves(Half{u16(a)}, Half{u16(b)}).bits;
};

Handler addition_for(Type type) {
  if (type.name == "f16x2") return update_for<u32>(kType<u32>, kAddPairs<F16>);
  if (type.name == "bf16x2") return update_for<u32>(kType<u32>, kAddPairs<BF16>);
  if (type.is_half()) {
    return update_for<F16, BF16>(type, [](auto a, auto b, auto) { return add_halves(a, b); });
  }
  return update_for<u32, i32, u64, f32, f64>(type, [](auto a, auto b, auto) { return a + b; });
}

Handler take_update(Statement& statement, Type type) {
  const auto integers = [&](auto function) {
    return update_for<u32, i32, u64, i64>(type, function);
  };
  const auto bits = [&](auto function) { return update_for<u16, u32, u64>(type, function); };
  const std::pair<std::string_view, Handler> updates[] = {
      {"add", addition_for(type)},
      {"min", integers([](auto a, auto b, auto) { return std::min(a, b); })},
      {"max", integers([](auto a, auto b, auto) { return std::max(a, b); })},
      {"and", bits([](auto a, auto b, auto) { return a & b; })},
      {"or", bits([](auto a, auto b, auto) { return a | b; })},
      {"xor", bits([](auto a, auto b, auto) { return a ^ b; })},
      {"exch", bits([](auto, auto b, auto) { return b; })},
      {"cas", bits([](auto a, auto b, auto c) { return a == b ? c : a; })},
      {"inc", update_for<u32>(type, [](u32 a, u32 b, u32) { return a >= b ? 0 : a + 1; })},
      {"dec", update_for<u32>(type, [](u32 a, u32 b, u32) { return a == 0 || a > b ? b : a - 1; })},
  };
  for (const auto& [name, run] : updates) {
    if (run && statement.take(name)) return run;
  }
  statement.unknown();
}

void fence(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) {
  warp.block->order.has_fenced.back() = true;
}

}  // namespace

void decode_atomic(Statement& statement) {
  if (statement.opcode() == "red") {
    statement.operands.insert(statement.operands.begin(), {.kind = Operand::Kind::sink});
  }
  if (statement.take_any({"release", "acq_rel"}) >= 0) statement.emit(fence, {});
  take_ordering(statement);
  statement.take("noftz");
  const Space space = statement.take_space();
  const Type type = statement.take_type();
  emit_access(
      statement, take_update(statement, type), space, statement.operand(1), type.bytes,
      {statement.target(statement.operand(0), type), statement.source(statement.operand(2), type),
       statement.source(statement.operands.back(), type)});
}

void decode_fence(Statement& statement) {
  if (const int kind = statement.take_any({"proxy", "mbarrier_init"}); kind >= 0)
    return decode_proxy_fence(statement, kind == 1);
  statement.take_any({"sc", "acq_rel"});
  if (statement.take_any({"cta", "gl", "gpu", "sys"}) > 0) statement.emit(fence, {});
}

}  // namespace simulator
