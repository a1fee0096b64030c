// ldmatrix and mma.
#include "instructions/access.h"
#include "instructions/decode.h"
#include "instructions/fragments.h"

namespace simulator {
namespace {

void require_whole_warp(Mask lanes) {
  if (lanes == kAllLanes) return;
  fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the whole warp must take part, not the lanes ", hex(lanes));
}

template <int Count, bool Transposed>
void load_matrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(lanes);
  std::array<std::array<u16, 8>, size_t{8} * Count> rows;
  for (int lane = 0; lane < 8 * Count; ++lane) {
    const u64 address = address_of(warp, instruction, lane);
    check_alignment(address, 16);
    if (space_of(instruction.space, address) != Space::shared) {
      fail(CUDA_ERROR_INVALID_ADDRESS_SPACE, "ldmatrix reads only shared memory");
    }
    std::memcpy(&rows[lane], warp.block->shared.read(address, 16, warp.first_thread + lane), 16);
  }
  for (int matrix = 0; matrix < Count; ++matrix) {
    u32* result = warp.row<u32>(instruction.slots[matrix + 1]);
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto element = [&](int half) -> u32 {
        const fragments::Place place = fragments::in_loaded(lane, half, Transposed);
        return rows[fragments::addressing_lane(matrix, place.row)][place.column];
      };
      result[lane] = element(1) << 16 | element(0);
    }
  }
}

/// What holds a factor or a sum of that type. Sums of integers wrap.
template <class T>
using Term = std::conditional_t<std::is_integral_v<T>, u32, f32>;

/// Calls visit(lane, i, value) for each element of a fragment that starts at these slots.
template <class T, int Words, class Visit>
void for_each_element(const Warp& warp, const Slot* slots, Visit visit) {
  constexpr int kPacked = 4 / sizeof(T);
#pragma GCC unroll 8
  for (int i = 0; i < Words * kPacked; ++i) {
    const u32* words = warp.row<u32>(slots[i / kPacked]);
    Row<Term<T>> values;
    for (int lane = 0; lane < kLanes; ++lane) {
      if constexpr (kPacked == 1) {
        values[lane] = std::bit_cast<T>(words[lane]);
      } else if constexpr (std::is_integral_v<T>) {
        values[lane] = u32(i32{T(words[lane] >> 8 * (i % 4))});
      } else {
        values[lane] = widen(T{u16(words[lane] >> 16 * (i % 2))});
      }
    }
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane) visit(lane, i, values[lane]);
  }
}

/// The slots are those of D, A, B and C. B has `Words` registers, and A twice as many.
template <class T, int Words>
void multiply(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(lanes);
  constexpr int kPacked = 4 / sizeof(T);
  constexpr int kDepth = 4 * Words * kPacked;
  // A and C are kept by columns, so that the inner loop runs along their 16 rows.
  Term<T> a[kDepth][16];
  Term<T> b[kDepth][8];
  Term<T> c[8][16];
  const auto factor = [](Term<T> x) {
    if constexpr (kPacked == 1) x = truncate_to_tf32(x);
    return x;
  };
  const Slot* slots = instruction.slots.data();
  for_each_element<T, 2 * Words>(warp, slots + 4, [&](int lane, int i, Term<T> value) {
    const fragments::Place place = fragments::in_a(lane, i, kPacked);
    a[place.column][place.row] = factor(value);
  });
  for_each_element<T, Words>(warp, slots + 4 + 2 * Words, [&](int lane, int i, Term<T> value) {
    const fragments::Place place = fragments::in_b(lane, i, kPacked);
    b[place.row][place.column] = factor(value);
  });
  for_each_element<Term<T>, 4>(warp, slots + 4 + 3 * Words, [&](int lane, int i, Term<T> value) {
    const fragments::Place place = fragments::in_c(lane, i);
    c[place.column][place.row] = value;
  });
  for (int k = 0; k < kDepth; ++k) {
    for (int column = 0; column < 8; ++column) {
      for (int row = 0; row < 16; ++row) c[column][row] += a[k][row] * b[k][column];
    }
  }
  for (int i = 0; i < 4; ++i) {
    u32* result = warp.row<u32>(slots[i]);
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane) {
      const fragments::Place place = fragments::in_c(lane, i);
      result[lane] = std::bit_cast<u32>(c[place.column][place.row]);
    }
  }
}

struct Variant {
  std::string_view modifiers;
  Handler run;
  size_t registers;
};

constexpr Variant kLoads[] = {
    {".m8n8.x1.b16", load_matrices<1, false>, 1}, {".m8n8.x1.trans.b16", load_matrices<1, true>, 1},
    {".m8n8.x2.b16", load_matrices<2, false>, 2}, {".m8n8.x2.trans.b16", load_matrices<2, true>, 2},
    {".m8n8.x4.b16", load_matrices<4, false>, 4}, {".m8n8.x4.trans.b16", load_matrices<4, true>, 4},
};

constexpr Variant kProducts[] = {
    {".m16n8k16.row.col.f32.f16.f16.f32", multiply<F16, 2>, 14},
    {".m16n8k16.row.col.f32.bf16.bf16.f32", multiply<BF16, 2>, 14},
    {".m16n8k8.row.col.f32.tf32.tf32.f32", multiply<f32, 2>, 14},
    {".m16n8k32.row.col.s32.s8.s8.s32", multiply<i8, 2>, 14},
};

template <size_t Count>
Handler take_variant(Statement& statement, const Variant (&variants)[Count], size_t registers) {
  if (!statement.take("sync") || !statement.take("aligned")) statement.unknown();
  const std::string modifiers = statement.take_rest();
  for (const Variant& variant : variants) {
    if (variant.modifiers == modifiers && variant.registers == registers) return variant.run;
  }
  statement.unknown();
}

std::vector<Slot> result_slots(Statement& statement) {
  std::vector<Slot> slots;
  for (const Operand& result : statement.operand(0).elements()) {
    slots.push_back(statement.target(result, kType<u32>));
  }
  return slots;
}

}  // namespace

void decode_matrix_load(Statement& statement) {
  const Space space = statement.take_space();
  const std::vector<Slot> slots = result_slots(statement);
  const Handler run = take_variant(statement, kLoads, slots.size());
  emit_access(statement, run, space, statement.operand(1), 16, slots).flow = Flow::converge;
}

void decode_matrix_product(Statement& statement) {
  std::vector<Slot> slots = result_slots(statement);
  for (size_t i = 1; i <= 3; ++i) {
    for (const Operand& part : statement.operand(i).elements()) {
      slots.push_back(statement.source(part, kType<u32>));
    }
  }
  statement.emit(take_variant(statement, kProducts, slots.size()), slots).flow = Flow::converge;
}

}  // namespace simulator
