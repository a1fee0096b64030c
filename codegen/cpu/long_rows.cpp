#include "codegen/cpu/long_rows.h"

#include <algorithm>

#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {
namespace {

using Kind = Instruction::Kind;
using Role = Kernel::Buffer::Role;

/// Whether the last stage's `store` overwrites each element of `local` only after its last use, and
/// nothing else is in that place until then.
bool can_host(const Kernel& kernel, int store, int local) {
  const fusion::Stage& last = kernel.stages.back();
  const Instruction& it = kernel.instructions[store];
  const Shape extents = fusion::extents_of(last.loops);
  const Sym position = flatten_index(last.loops, extents);
  const auto is_in_row = [&](const Sym& loop) { return (it.index - position).depends_on(loop); };
  const auto shares_buffer = [&](const Instruction& other) { return other.buffer == it.buffer; };
  if (it.kind != Kind::store || it.op != ir::Op::copy || it.guard != Instruction::kNone ||
      it.operands.size() != 1 || kernel.buffers[it.buffer].role != Role::output ||
      kernel.buffers[it.buffer].dtype != kernel.buffers[local].dtype ||
      kernel.buffers[local].elements != element_count(extents) ||
      std::ranges::any_of(last.loops, is_in_row) ||
      std::ranges::count_if(kernel.instructions, shares_buffer) != 1)
    return false;
  bool replaces_local = false;
  for (const int id : kernel.needed_by(last.effects)) {
    const Instruction& other = kernel.instructions[id];
    if (other.buffer == local) {
      if (id > store || other.index != position) return false;
      replaces_local = true;
    } else if (other.kind == Kind::load && kernel.buffers[other.buffer].role == Role::input &&
               kernel.buffers[other.buffer].dtype == kernel.buffers[local].dtype) {
      return false;  // That input may be the output itself, which is updated in place.
    }
  }
  return replaces_local;
}

}  // namespace

Kernel with_locals_in_outputs(Kernel kernel) {
  constexpr std::int64_t kFewestBytes = 1 << 14;
  if (kernel.transforms_rows()) return kernel;
  const fusion::Stage& last = kernel.stages.back();
  for (int local = 0; local < std::ssize(kernel.buffers); ++local) {
    auto& [role, dtype, elements] = kernel.buffers[local];
    if (role != Role::local || !provably_at_most(kFewestBytes, elements * bytes_of(dtype)))
      continue;
    const auto hosts = [&](int store) { return can_host(kernel, store, local); };
    const auto store = std::ranges::find_if(last.effects, hosts);
    if (store == last.effects.end()) continue;
    const int output = kernel.instructions[*store].buffer;
    const Sym row = kernel.instructions[*store].index -
                    flatten_index(last.loops, fusion::extents_of(last.loops));
    for (Instruction& it : kernel.instructions) {
      if (it.buffer != local) continue;
      it.buffer = output;
      it.index += row;
    }
    elements = 0;
  }
  return kernel;
}

}  // namespace tilestitch::codegen::cpu
