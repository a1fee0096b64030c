#include "codegen/cpu/prefetch.h"

#include <algorithm>
#include <set>

#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {
namespace {

using fusion::Stage;
using Kind = Instruction::Kind;
using Role = Kernel::Buffer::Role;

/// Whether the access walks memory along `loop`, and other memory for each value of `other`.
bool streams(const Kernel& kernel, const Instruction& it, const Sym& loop, const Sym& other) {
  const bool is_plain = it.operands.size() == (it.kind == Kind::store ? 1 : 0);
  if (it.kind != Kind::load && it.kind != Kind::store) return false;
  const auto role = kernel.buffers[it.buffer].role;
  return is_plain && (role == Role::input || role == Role::output) &&
         it.index.stride_along(loop) == Sym(1) && it.index.depends_on(other);
}

std::string prefetch_text(const Kernel& kernel, const Instruction& it, const Sym& index) {
  return fmt::format("prefetch({} + {});", buffer_name(kernel, it.buffer), index_text(index));
}

bool is_costliest(const Kernel& kernel, const Stage& stage) {
  const std::vector<bool> inner = find_inner(kernel);
  const auto cost = [&](const Stage& it) {
    int sum = 0;
    for (const int id : kernel.needed_by(it.effects))
      sum += inner[id] ? info(kernel.instructions[id].op).cost : 0;
    return it.loops.empty() ? -1 : sum;
  };
  return &*std::ranges::max_element(kernel.stages, {}, cost) == &stage;
}

/// Whether that is all which the kernel's loops do. Such loads run far ahead by themselves.
bool only_feeds_totals(const Kernel& kernel, const Stage& stage) {
  const auto is_total = [&](int id) { return kernel.instructions[id].kind == Kind::total; };
  return std::ranges::all_of(kernel.stages, [&](const Stage& it) {
    return it.loops.empty() || (&it == &stage && std::ranges::all_of(it.effects, is_total));
  });
}

}  // namespace

void write_row_prefetches(Writer& out, const Kernel& kernel, const Stage& stage, int rows) {
  const bool is_across = rows > 1;
  if (!is_costliest(kernel, stage) || (is_across && only_feeds_totals(kernel, stage))) return;
  const Sym& row = kernel.outer.back();
  std::set<std::string> seen;
  for (const Stage& other : kernel.stages) {
    if (fusion::extents_of(other.loops) != fusion::extents_of(stage.loops)) continue;
    const Sym& loop = other.loops.back();
    Sym::Replacements here;
    for (std::size_t i = 0; i < stage.loops.size(); ++i)
      here[other.loops[i].name()] = stage.loops[i];
    for (const int id : kernel.needed_by(other.effects)) {
      const Instruction& it = kernel.instructions[id];
      if (!(is_across ? streams(kernel, it, row, loop) : streams(kernel, it, loop, row))) continue;
      const Sym index = it.index.substitute(here);
      // The CPU follows this stage along a row, unless a row's transform comes between its reads.
      const bool is_followed =
          !is_across && &other == &stage && (!kernel.transforms_rows() || it.kind == Kind::store);
      if (!seen.insert(prefetch_text(kernel, it, index)).second || is_followed) continue;
      const bool is_done_with_this_row = &other <= &stage;
      const Sym step = is_done_with_this_row ? index.stride_along(row).value_or(0) * rows : 0;
      out.line("{}", prefetch_text(kernel, it, index + step));
    }
  }
}

void write_tile_prefetches(Writer& out, const Kernel& kernel, const RowsAhead& ahead) {
  const Sym::Replacements later{{ahead.down.name(), ahead.down + ahead.rows}};
  for (const Instruction& it : kernel.instructions) {
    if (streams(kernel, it, kernel.outer.back(), ahead.down))
      out.line("{}", prefetch_text(kernel, it, it.index.substitute(later)));
  }
}

}  // namespace tilestitch::codegen::cpu
