#include "instructions/decode.h"

namespace simulator {
namespace {

void decode_exit(Statement& statement) { statement.emit(nullptr, {}).flow = Flow::exit; }

void decode_trap(Statement& statement) {
  const Handler trap = [](Warp&, const Instruction&, Mask) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped");
  };
  statement.emit(trap, {});
}

void decode_hint(Statement& statement) { statement.take_rest(); }

struct Decoder {
  std::string_view opcode;
  void (*decode)(Statement&);
};

constexpr Decoder kDecoders[] = {
    {"add", decode_sum},
    {"addc", decode_sum},
    {"sub", decode_sum},
    {"subc", decode_sum},
    {"mad", decode_sum},
    {"madc", decode_sum},
    {"mov", decode_move},
    {"cvt", decode_conversion},
    {"cvta", decode_address_conversion},
    {"ld", decode_load},
    {"ldu", decode_load},
    {"st", decode_store},
    {"atom", decode_atomic},
    {"red", decode_atomic},
    {"membar", decode_fence},
    {"fence", decode_fence},
    {"cp", decode_async_copy},
    {"bar", decode_barrier},
    {"barrier", decode_barrier},
    {"mbarrier", decode_memory_barrier},
    {"wgmma", decode_group_product},
    {"setmaxnreg", decode_register_count},
    {"shfl", decode_shuffle},
    {"vote", decode_vote},
    {"redux", decode_warp_reduction},
    {"activemask", decode_active_mask},
    {"ldmatrix", decode_matrix_load},
    {"mma", decode_matrix_product},
    {"exit", decode_exit},
    {"trap", decode_trap},
    {"prefetch", decode_hint},
    {"nanosleep", decode_hint},
};

}  // namespace

void decode(Statement& statement) {
  const auto* found = std::ranges::find(kDecoders, statement.opcode(), &Decoder::opcode);
  (found == std::end(kDecoders) ? decode_form : found->decode)(statement);
  statement.finish();
}

}  // namespace simulator
