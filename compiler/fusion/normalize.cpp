#include "compiler/fusion/normalize.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "runtime/plan.h"

namespace tilestitch::fusion {
namespace {

using Kind = Instruction::Kind;
using Replacements = Sym::Replacements;

void substitute(Kernel& kernel, const Replacements& replacements) {
  kernel.for_each_sym([&](Sym& sym) { sym = recombine(sym.substitute(replacements)); });
}

void drop_unused_instructions(Kernel& kernel) {
  std::erase_if(kernel.stages, [](const Stage& stage) { return stage.effects.empty(); });
  std::vector<int> effects;
  for (const Stage& stage : kernel.stages) {
    effects.insert(effects.end(), stage.effects.begin(), stage.effects.end());
  }
  std::vector<int> renumbered(kernel.instructions.size(), Instruction::kNone);
  std::vector<Instruction> kept;
  for (const int id : kernel.needed_by(effects)) {
    renumbered[id] = static_cast<int>(kept.size());
    Instruction& it = kept.emplace_back(kernel.instructions[id]);
    for (int& operand : it.operands) operand = renumbered[operand];
    if (it.guard != Instruction::kNone) it.guard = renumbered[it.guard];
  }
  kernel.instructions = std::move(kept);
  for (Stage& stage : kernel.stages) {
    for (int& effect : stage.effects) effect = renumbered[effect];
  }
}

/// Keeps the buffers that are used, sorted by role.
void order_buffers(BoundKernel& bound) {
  Kernel& kernel = bound.kernel;
  std::vector<int*> mentions;
  if (kernel.anchor) {
    for (Anchor::Matrix& matrix : kernel.anchor->operands) mentions.push_back(&matrix.buffer);
  }
  if (kernel.anchor && kernel.anchor->rule) {
    for (Instruction& it : kernel.anchor->rule->instructions) {
      if (it.buffer != Instruction::kNone) mentions.push_back(&it.buffer);
    }
  }
  for (Instruction& it : kernel.instructions) {
    if (it.buffer != Instruction::kNone) mentions.push_back(&it.buffer);
  }
  std::ranges::stable_sort(mentions, {}, [&](const int* id) { return kernel.buffers[*id].role; });
  const auto old_buffers = std::exchange(kernel.buffers, {});
  const auto old_roots = std::exchange(bound.buffers, {});
  std::vector<int> renumbered(old_buffers.size(), Instruction::kNone);
  for (int* id : mentions) {
    if (renumbered[*id] == Instruction::kNone) {
      renumbered[*id] = static_cast<int>(kernel.buffers.size());
      kernel.buffers.push_back(old_buffers[*id]);
      if (old_roots[*id].node != nullptr) bound.buffers.push_back(old_roots[*id]);
    }
    *id = renumbered[*id];
  }
}

/// Whether an index only gives a few neighbouring results the same element, as enlarging an image
/// does. A vector can do that, and would not be filled by so short a loop.
bool repeats_in_neighbours(const Kernel& kernel, const Sym& index, const Sym& loop,
                           const Sym& times) {
  const auto walks = [&](const Instruction& it) {
    return it.kind == Kind::store && it.index.stride_along(loop) == Sym(1);
  };
  return (times == 2 || times == 4) && !(index - floor_div(loop, times)).depends_on(loop) &&
         !has_inner_loops(kernel) && std::ranges::any_of(kernel.instructions, walks);
}

/// Splits a loop that an index divides by one of its factors, and so gets rid of the division.
bool split_one(Kernel& kernel, Shape& loops) {
  for (const Instruction& it : kernel.instructions) {
    Sym loop;
    Sym radix;
    it.index.for_each_atom([&](const Atom& atom) {
      const bool divides = atom.kind == Atom::Kind::floor_div || atom.kind == Atom::Kind::mod;
      if (divides && std::ranges::count(loops, atom.left) > 0 &&
          mod(atom.left.extent(), atom.right) == 0 &&
          !repeats_in_neighbours(kernel, it.index, atom.left, atom.right)) {
        loop = atom.left;
        radix = atom.right;
      }
    });
    if (loop == 0) continue;
    const Sym high = Sym::index(loop.name() + "h", floor_div(loop.extent(), radix));
    const Sym low = Sym::index(loop.name() + "l", radix);
    const auto place = std::ranges::find(loops, loop);
    *place = low;
    loops.insert(place, high);
    substitute(kernel, {{loop.name(), high * radix + low}});
    return true;
  }
  return false;
}

/// Puts the loop with the shortest stride innermost, judging by the first access that moves with
/// every loop. Stores have the first say.
void sort_by_stride(const Kernel& kernel, Shape& loops, const Bindings& typical_sizes) {
  for (const Kind kind : {Kind::store, Kind::load}) {
    for (const Instruction& it : kernel.instructions) {
      if (it.kind != kind || kernel.buffers[it.buffer].role == Kernel::Buffer::Role::local)
        continue;
      std::map<std::string, std::int64_t> strides;
      for (const Sym& loop : loops) {
        const Sym stride = it.index.stride_along(loop).value_or(0);
        if (stride != 0) strides[loop.name()] = std::abs(stride.evaluate(typical_sizes));
      }
      if (strides.size() != loops.size()) continue;
      std::ranges::stable_sort(loops, std::greater{},
                               [&](const Sym& l) { return strides[l.name()]; });
      return;
    }
  }
}

/// Makes one loop of two neighbours wherever every index treats them as one.
void merge_neighbours(Kernel& kernel, Shape& loops) {
  for (auto i = std::ssize(loops) - 1; i > 0; --i) {
    const Sym high = loops[i - 1];
    const Sym low = loops[i];
    const auto treats_as_one = [&](const Instruction& it) {
      const auto long_step = it.index.stride_along(high);
      const auto short_step = it.index.stride_along(low);
      return long_step && short_step && *long_step == *short_step * low.extent();
    };
    if (!std::ranges::all_of(kernel.instructions, treats_as_one)) continue;
    loops.erase(loops.begin() + i - 1);
    substitute(kernel, {{high.name(), 0},
                        {low.name(), Sym::index(low.name(), high.extent() * low.extent())}});
  }
}

/// Loop interchange: an innermost loop that cannot fill a vector gives its place to a long one, if
/// possible one along which some load is contiguous.
void lengthen_last_loop(const Kernel& kernel, Shape& loops, const Bindings& typical_sizes) {
  constexpr std::int64_t kShort = 4;
  const auto merit = [&](const Sym& loop) {
    const auto walks = [&](const Instruction& it) {
      return it.kind == Kind::load && it.index.stride_along(loop) == Sym(1);
    };
    const std::int64_t extent = loop.extent().evaluate(typical_sizes);
    return std::tuple(extent >= 4 * kShort, std::ranges::any_of(kernel.instructions, walks),
                      extent);
  };
  // Bytes have no masked loads and stores, which makes even kShort of them too few.
  const bool stores_bytes = std::ranges::any_of(kernel.instructions, [](const Instruction& it) {
    return it.kind == Kind::store && bytes_of(it.dtype) == 1;
  });
  if (loops.size() < 2 || !provably_at_most(loops.back().extent(), kShort - (stores_bytes ? 0 : 1)))
    return;
  const auto best = std::ranges::max_element(loops, {}, merit);
  if (std::get<0>(merit(*best))) std::rotate(best, best + 1, loops.end());
}

void shape_loops(Kernel& kernel, const Bindings& typical_sizes) {
  if (kernel.anchor) return;
  // A scan has an order. The updates of a scatter may collide, and then their order decides.
  const bool order_matters = std::ranges::any_of(kernel.instructions, [](const Instruction& it) {
    return it.kind == Kind::running || (it.kind == Kind::store && it.operands.size() > 1);
  });
  const auto shape = [&](Shape& loops, bool may_reorder) {
    while (split_one(kernel, loops)) {
    }
    if (may_reorder) sort_by_stride(kernel, loops, typical_sizes);
    merge_neighbours(kernel, loops);
  };
  shape(kernel.outer, true);
  const auto combines = [&](int id) {
    return kernel.instructions[id].kind == Kind::store &&
           kernel.instructions[id].op != ir::Op::copy;
  };
  for (Stage& stage : kernel.stages) {
    shape(stage.loops, !order_matters);
    if (!order_matters && std::ranges::any_of(stage.effects, combines)) {
      lengthen_last_loop(kernel, stage.loops, typical_sizes);
    }
  }
  if (!has_inner_loops(kernel)) lengthen_last_loop(kernel, kernel.outer, typical_sizes);
  if (kernel.outer.empty()) kernel.outer = {Sym::index("only", 1)};
}

void rename_loops(Kernel& kernel) {
  Replacements names;
  int count = 0;
  const auto rename = [&](const Shape& loops, char letter) {
    for (const Sym& loop : loops) {
      names[loop.name()] = Sym::index(fmt::format("{}{}", letter, count++), loop.extent());
    }
  };
  rename(kernel.outer, 'i');
  count = 0;
  for (const Stage& stage : kernel.stages) rename(stage.loops, 'j');
  substitute(kernel, names);
}

void turn_symbols_into_parameters(BoundKernel& bound) {
  Replacements parameters;
  const std::function<void(const Sym&)> collect = [&](const Sym& sym) {
    sym.for_each_atom([&](const Atom& atom) {
      if (atom.kind == Atom::Kind::index) collect(atom.left);
      if (atom.kind != Atom::Kind::symbol || parameters.contains(atom.name)) return;
      parameters[atom.name] = Sym::symbol(size_parameter(bound.sizes.size()));
      bound.sizes.push_back(Sym::symbol(atom.name));
    });
  };
  bound.kernel.for_each_sym(collect);
  bound.kernel.size_parameters = static_cast<int>(bound.sizes.size());
  if (!parameters.empty()) substitute(bound.kernel, parameters);
}

}  // namespace

void normalize(BoundKernel& bound, const Bindings& typical_sizes) {
  drop_unused_instructions(bound.kernel);
  order_buffers(bound);
  shape_loops(bound.kernel, typical_sizes);
  turn_symbols_into_parameters(bound);
  rename_loops(bound.kernel);
}

}  // namespace tilestitch::fusion
