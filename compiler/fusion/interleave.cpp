#include "compiler/fusion/interleave.h"

#include <fmt/format.h>

#include <algorithm>

namespace tilestitch::fusion {

using Kind = Instruction::Kind;

bool can_interleave_rows(const Kernel& kernel, int streams) {
  constexpr std::size_t kMostInstructions = 40;
  // Sums over looked-up rows stream through memory, as when a token reads its experts.
  const bool may_stream = !kernel.has(Kind::lookup) || kernel.has(Kind::total);
  return !kernel.anchor && mod(kernel.outer.front().extent(), streams) == 0 &&
         kernel.instructions.size() <= kMostInstructions && may_stream && !kernel.transforms_rows();
}

Kernel interleave_rows(const Kernel& kernel, int streams) {
  const Sym& loop = kernel.outer.front();
  const Sym part = floor_div(loop.extent(), streams);
  Kernel result = kernel;
  result.outer.front() = Sym::index(loop.name().substr(1), part);
  result.instructions.clear();
  for (Stage& stage : result.stages) stage.effects.clear();

  for (int stream = 0; stream < streams; ++stream) {
    const auto shift = static_cast<int>(result.instructions.size());
    Sym::Replacements own{{loop.name(), result.outer.front() + part * stream}};
    for (Instruction it : kernel.instructions) {
      if (it.kind == Kind::lookup) {
        const std::string name = fmt::format("{}_{}", it.index.name().substr(1), stream);
        own[it.index.name()] = Sym::index(name, it.index.extent());
      }
      for (int& operand : it.operands) operand += shift;
      if (it.guard != Instruction::kNone) it.guard += shift;
      it.index = it.index.substitute(own);
      if (it.buffer != Instruction::kNone &&
          kernel.buffers[it.buffer].role == Kernel::Buffer::Role::local) {
        it.index += kernel.buffers[it.buffer].elements * stream;
      }
      result.add(std::move(it));
    }
    for (std::size_t i = 0; i < kernel.stages.size(); ++i) {
      for (const int effect : kernel.stages[i].effects)
        result.stages[i].effects.push_back(effect + shift);
    }
  }
  for (Kernel::Buffer& buffer : result.buffers) {
    if (buffer.role == Kernel::Buffer::Role::local) buffer.elements *= streams;
  }
  return result;
}

}  // namespace tilestitch::fusion
