#include "compiler/fusion/in_place.h"

#include <algorithm>

namespace tilestitch::fusion {

using Kind = Instruction::Kind;

bool write_in_place(BoundKernel& bound, ir::Value input, ir::Value value) {
  Kernel& kernel = bound.kernel;
  const auto is_over = [&](int buffer, ir::Value root) {
    return buffer != Instruction::kNone && bound.buffers[buffer] == root;
  };
  if (kernel.anchor && kernel.anchor->rule) return false;  // It may read the input anywhere.
  if (kernel.anchor && std::ranges::any_of(kernel.anchor->operands, [&](const auto& matrix) {
        return is_over(matrix.buffer, input);
      })) {
    return false;
  }
  const auto first_store = std::ranges::find_if(kernel.instructions, [&](const Instruction& it) {
    return it.kind == Kind::store && is_over(it.buffer, value);
  });
  const auto store = static_cast<int>(first_store - kernel.instructions.begin());

  for (const Stage& stage : kernel.stages) {
    const bool stores = std::ranges::count(stage.effects, store) > 0;
    for (const int id : kernel.needed_by(stage.effects)) {
      const Instruction& it = kernel.instructions[id];
      if (!is_over(it.buffer, input)) continue;
      if (!stores || id > store || it.index != first_store->index) return false;
    }
  }
  if (is_over(kernel.instructions[first_store->operands[0]].buffer, input)) {
    for (Stage& stage : kernel.stages) std::erase(stage.effects, store);
  }
  return true;
}

}  // namespace tilestitch::fusion
