// wgmma on 16-bit floats. Each warp computes its own 16 rows at once, and GroupMember and the
// shared memory see to it that no program can tell.
#include "instructions/decode.h"
#include "instructions/group_layouts.h"
#include "instructions/lanewise.h"

namespace simulator {
namespace {

constexpr u32 kProductDepth = 16;
constexpr u32 kWarpRows = 16;
constexpr u32 kMostColumns = 256;

/// By depth, and then by row of A or column of B.
template <u32 Outer>
using Factor = std::array<std::array<f32, Outer>, kProductDepth>;

template <class T>
T uniform(const Warp& warp, Slot slot) {
  const T* values = warp.row<T>(slot);
  if (std::count(values, values + kLanes, values[0]) != kLanes)
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lanes of a warp give wgmma different descriptors");
  return values[0];
}

/// `count` rows or columns, from `first` on.
template <class T, u32 Outer>
void read_factor(Warp& warp, Slot slot, bool is_transposed, u32 first, u32 count,
                 Factor<Outer>& factor) {
  constexpr u32 kChunk = kChunkBytes / sizeof(T);
  const group_layouts::Descriptor descriptor(uniform<u64>(warp, slot));
  if (descriptor.others != 0)
    fail(CUDA_ERROR_NOT_SUPPORTED, "a descriptor has a base offset, or stray bits");
  if (descriptor.start % group_layouts::period_of(descriptor.span) >= 128) {
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: a matrix at ", hex(descriptor.start),
         " does not start with its swizzle's pattern");
  }
  for (u32 outer = 0; outer < count; outer += is_transposed ? kChunk : 1) {
    for (u32 depth = 0; depth < kProductDepth; depth += is_transposed ? 1 : kChunk) {
      // A descriptor has no room for the bit that tells dynamic memory from static here.
      const u32 address =
          kDynamicShared + descriptor.address_of(first + outer, depth, is_transposed);
      const auto* chunk = reinterpret_cast<const T*>(warp.block->shared.read_for_product(
          address, warp.first_thread, warp.member.open_group()));
      for (u32 i = 0; i < kChunk; ++i)
        (is_transposed ? factor[depth][outer + i] : factor[depth + i][outer]) = widen(chunk[i]);
    }
  }
}

template <class T>
void unpack_left(const Warp& warp, const std::vector<Slot>& words, Factor<kWarpRows>& factor) {
  for (int i = 0; i < 8; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [row, depth] = group_layouts::in_a(lane, i);
      factor[depth][row] = widen(T{u16(warp.row<u32>(words[i / 2])[lane] >> 16 * (i % 2))});
    }
  }
}

/// The slots are whether it adds, B's descriptor, and perhaps A's. The immediate finds the rest.
template <class T>
void multiply_as_group(Warp& warp, const Instruction& instruction, Mask lanes) {
  keep_in_step(warp, instruction, lanes);
  const GroupProduct& product = warp.block->kernel.products[instruction.immediate];
  warp.member.issue(product);
  const u32 columns = 2 * product.sums.size();
  Factor<kWarpRows> a;
  Factor<kMostColumns> b;
  if (product.left.empty()) {
    read_factor<T, kWarpRows>(warp, instruction.slots[2], product.is_transposed[0],
                              warp.number() % kGroupWarps * kWarpRows, kWarpRows, a);
  } else {
    unpack_left<T>(warp, product.left, a);
  }
  read_factor<T, kMostColumns>(warp, instruction.slots[1], product.is_transposed[1], 0, columns, b);

  std::array<std::array<f32, kMostColumns>, kWarpRows> d;
  for (u32 row = 0; row < kWarpRows; ++row) {
    std::fill_n(d[row].begin(), columns, 0.0F);
    for (u32 depth = 0; depth < kProductDepth; ++depth) {
      const f32 left = product.sign * a[depth][row];
      for (u32 column = 0; column < columns; ++column) d[row][column] += left * b[depth][column];
    }
  }
  const Mask adds = warp.predicate(instruction.slots[0]);
  for (size_t i = 0; i < product.sums.size(); ++i) {
    auto* sums = reinterpret_cast<f32*>(warp.row<f32>(product.sums[i]));
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [row, column] = group_layouts::in_d(lane, int(i));
      sums[lane] = d[row][column] + ((adds >> lane & 1) != 0 ? sums[lane] : 0);
    }
  }
}

void fence_registers(Warp& warp, const Instruction& instruction, Mask lanes) {
  keep_in_step(warp, instruction, lanes);
  warp.member.fence();
}

void commit_products(Warp& warp, const Instruction& instruction, Mask lanes) {
  keep_in_step(warp, instruction, lanes);
  warp.member.commit();
}

/// The immediate is how many of the latest groups may stay in flight.
void await_products(Warp& warp, const Instruction& instruction, Mask lanes) {
  keep_in_step(warp, instruction, lanes);
  warp.block->shared.known_to(warp.first_thread).products[warp.number()] =
      warp.member.wait(instruction.immediate);
}

/// The operands are D, A, B, whether it adds, the signs of A and B, and the transposition of each
/// of those that lies in shared memory.
Instruction& emit_product(Statement& statement) {
  GroupProduct product;
  for (const Operand& it : statement.operand(0).elements())
    product.sums.push_back(statement.target(it, kType<f32>));
  const size_t columns = 2 * product.sums.size();
  const std::string form = statement.take_rest();
  const bool is_bf16 = form == join(".m64n", columns, "k16.f32.bf16.bf16");
  const bool is_f16 = form == join(".m64n", columns, "k16.f32.f16.f16");
  const Operand& left = statement.operand(1);
  const bool is_in_registers = left.kind == Operand::Kind::list;
  if (!(is_bf16 || is_f16) || columns % 8 != 0 || columns > kMostColumns ||
      left.parts.size() != (is_in_registers ? 4 : 0) ||
      statement.operands.size() != (is_in_registers ? 7 : 8)) {
    statement.unknown();
  }
  for (const Operand& it : left.parts) product.left.push_back(statement.source(it, kType<u32>));
  product.sign = f32(i64(statement.operand(4).value * statement.operand(5).value));
  if (std::abs(product.sign) != 1) statement.unknown();
  product.is_transposed = {!is_in_registers && statement.operand(6).value != 0,
                           statement.operands.back().value != 0};

  std::vector slots = {statement.source(statement.operand(3), kType<bool>),
                       statement.source(statement.operand(2), kType<u64>)};
  if (!is_in_registers) slots.push_back(statement.source(left, kType<u64>));
  Instruction& instruction =
      statement.emit(is_bf16 ? multiply_as_group<BF16> : multiply_as_group<F16>, slots);
  std::vector<GroupProduct>& products = statement.registers.kernel.products;
  instruction.immediate = i32(products.size());
  products.push_back(std::move(product));
  return instruction;
}

Instruction& emit_group_instruction(Statement& statement) {
  if (statement.take("mma_async")) return emit_product(statement);
  if (statement.take("fence")) return statement.emit(fence_registers, {});
  if (statement.take("commit_group")) return statement.emit(commit_products, {});
  if (!statement.take("wait_group")) statement.unknown();
  Instruction& wait = statement.emit(await_products, {});
  wait.immediate = i32(statement.operand(0).value);
  return wait;
}

}  // namespace

void decode_group_product(Statement& statement) {
  Kernel& kernel = statement.registers.kernel;
  kernel.has_signals = kernel.needs_sm_90a = true;
  if (!statement.take("sync") || !statement.take("aligned")) statement.unknown();
  emit_group_instruction(statement).flow = Flow::converge;
}

}  // namespace simulator
