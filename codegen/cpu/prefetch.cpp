#include "codegen/cpu/prefetch.h"

#include <algorithm>
#include <set>

#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {
namespace {

using fusion::Stage;
using Kind = Instruction::Kind;

/// Whether the access walks memory along `loop`, and other memory for each `row`.
bool streams(const Kernel& kernel, const Instruction& it, const Sym& row, const Sym& loop) {
  const bool is_plain = it.operands.size() == (it.kind == Kind::store ? 1 : 0);
  return (it.kind == Kind::load || it.kind == Kind::store) && is_plain && !is_local(kernel, it) &&
         it.index.stride_along(loop) == Sym(1) && it.index.depends_on(row);
}

std::string prefetch_text(const Kernel& kernel, const Instruction& it, const Sym& index) {
  return fmt::format("prefetch({} + {});", buffer_name(kernel, it.buffer), index_text(index));
}

}  // namespace

void write_row_prefetches(Writer& out, const Kernel& kernel, const Stage& stage) {
  const auto cost = [&](const Stage& it) {
    int sum = 0;
    for (const int id : kernel.needed_by(it.effects)) sum += info(kernel.instructions[id].op).cost;
    return it.loops.empty() ? -1 : sum;
  };
  if (&*std::ranges::max_element(kernel.stages, {}, cost) != &stage) return;
  const Sym& row = kernel.outer.back();
  std::set<std::string> seen;
  for (const Stage& other : kernel.stages) {
    if (fusion::extents_of(other.loops) != fusion::extents_of(stage.loops)) continue;
    Sym::Replacements here;
    for (std::size_t i = 0; i < stage.loops.size(); ++i)
      here[other.loops[i].name()] = stage.loops[i];
    for (const int id : kernel.needed_by(other.effects)) {
      const Instruction& it = kernel.instructions[id];
      if (!streams(kernel, it, row, other.loops.back())) continue;
      const Sym index = it.index.substitute(here);
      // The CPU follows this stage's own reads, unless a row's transform comes between them.
      const bool is_followed =
          &other == &stage && (!kernel.transforms_rows() || it.kind == Kind::store);
      if (!seen.insert(prefetch_text(kernel, it, index)).second || is_followed) continue;
      const bool is_done_with_this_row = &other <= &stage;
      const Sym step = is_done_with_this_row ? index.stride_along(row).value_or(0) : 0;
      out.line("{}", prefetch_text(kernel, it, index + step));
    }
  }
}

}  // namespace tilestitch::codegen::cpu
