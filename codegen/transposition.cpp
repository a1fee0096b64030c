#include "codegen/transposition.h"

namespace tilestitch::codegen {

using fusion::Instruction;

Transposition find_transposition(const fusion::Kernel& kernel) {
  Transposition best;
  if (kernel.anchor || has_inner_loops(kernel)) return best;
  for (const Sym& down : Shape(kernel.outer.begin(), kernel.outer.end() - 1)) {
    Transposition found{down, {}};
    for (int id = 0; id < std::ssize(kernel.instructions); ++id) {
      const Instruction& it = kernel.instructions[id];
      if (it.kind != Instruction::Kind::load || !it.operands.empty() ||
          it.guard != Instruction::kNone)
        continue;
      const Sym across = it.index.stride_along(kernel.outer.back()).value_or(0);
      if (across != 0 && across != 1 && it.index.stride_along(down) == Sym(1))
        found.loads.push_back(id);
    }
    if (found.loads.size() > best.loads.size()) best = found;
  }
  return best;
}

}  // namespace tilestitch::codegen
