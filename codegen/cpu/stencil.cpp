#include "codegen/cpu/stencil.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {
namespace {

/// Whether the index moves as the image does under the slide.
bool follows(const Sym& index, const Slide& slide) {
  const auto by_tap = index.stride_along(slide.tap);
  if (!by_tap || slide.place == 0) return by_tap.has_value();
  const auto by_place = index.stride_along(slide.place);
  return by_place && *by_place * slide.dilation == *by_tap * slide.step;
}

/// By instruction, whether it is a function of the pixel's position, whatever the place and tap.
std::vector<bool> find_followers(const Kernel& kernel, const std::vector<Slide>& slides) {
  std::vector<bool> found;
  found.reserve(kernel.instructions.size());
  for (const Instruction& it : kernel.instructions) {
    found.push_back(
        it.kind != Instruction::Kind::total &&
        std::ranges::all_of(slides, [&](const Slide& slide) { return follows(it.index, slide); }) &&
        std::ranges::all_of(it.operands, [&](int id) { return found[id]; }) &&
        (it.guard == Instruction::kNone || found[it.guard]));
  }
  return found;
}

/// Pairs each tap with the place whose stride in the load is nearest to its own.
std::vector<Slide> slides_of(const Problem& problem, const Instruction& load) {
  constexpr std::int64_t kLongestStep = 8;
  constexpr std::int64_t kWidestDilation = 64;
  const Kernel& kernel = problem.kernel();
  const auto stride = [&](const Sym& loop) {
    return problem.typical(load.index.stride_along(loop).value_or(0));
  };
  const auto is_about = [&](const Instruction& it, const Slide& slide) {
    return it.kind == Instruction::Kind::in_range && it.index.depends_on(slide.tap);
  };
  std::vector<Slide> slides;
  for (const Sym& tap : kernel.stages[0].loops) {
    Slide best{0, tap};
    for (const Sym& place : kernel.outer) {
      if (stride(place) <= 0 || stride(tap) <= 0 ||
          std::ranges::count(slides, place, &Slide::place) > 0)
        continue;
      const std::int64_t unit = std::gcd(stride(place), stride(tap));
      const Slide slide{place, tap, stride(place) / unit, stride(tap) / unit};
      const auto agrees = [&](const Instruction& it) {
        return (&it != &load && !is_about(it, slide)) || follows(it.index, slide);
      };
      if (slide.step <= kLongestStep && slide.dilation <= kWidestDilation &&
          std::ranges::all_of(kernel.instructions, agrees) &&
          (best.place == 0 || slide.step * slide.dilation < best.step * best.dilation))
        best = slide;
    }
    slides.push_back(best);
  }
  std::ranges::stable_sort(slides, {}, [&](const Slide& it) {
    return it.place == 0 ? -1 : std::ranges::find(kernel.outer, it.place) - kernel.outer.begin();
  });
  return slides;
}

/// One total over a window of constant size, and then only elementwise work.
bool combines_one_window(const Kernel& kernel) {
  constexpr std::int64_t kMostTaps = 1024;
  const fusion::Stage& window = kernel.stages[0];
  const auto has_loops = [](const fusion::Stage& it) { return !it.loops.empty(); };
  return !kernel.anchor && std::ranges::count_if(kernel.stages, has_loops) == 1 &&
         has_loops(window) &&
         provably_at_most(element_count(fusion::extents_of(window.loops)), kMostTaps) &&
         window.effects.size() == 1 &&
         kernel.instructions[window.effects[0]].kind == Instruction::Kind::total &&
         std::ranges::none_of(kernel.instructions, fusion::can_fault);
}

Instruction with_multiply_add(const Kernel& kernel, Instruction it) {
  if (it.kind != Instruction::Kind::total || it.op != ir::Op::add || !is_float(it.dtype)) return it;
  const Instruction& term = kernel.instructions[it.operands[0]];
  if (term.kind == Instruction::Kind::apply && term.op == ir::Op::mul) it.operands = term.operands;
  return it;
}

}  // namespace

std::optional<Stencil> find_stencil(const Problem& problem) {
  const Kernel& kernel = problem.kernel();
  if (!combines_one_window(kernel)) return std::nullopt;
  const std::vector<int> window = kernel.needed_by(kernel.stages[0].effects);
  const std::vector<bool> is_inner = find_inner(kernel);
  const auto overlaps = [&](const Slide& it) {
    if (it.place == 0) return false;
    const std::int64_t places = problem.assumed(it.place.extent(), 2 * it.dilation);
    return it.reach(places).constant() < places * it.tap.extent().constant();
  };
  for (const int load : window) {
    if (kernel.instructions[load].kind != Instruction::Kind::load) continue;
    const std::vector<Slide> slides = slides_of(problem, kernel.instructions[load]);
    if (std::ranges::none_of(slides, overlaps)) continue;
    const std::vector<bool> is_follower = find_followers(kernel, slides);
    std::set<int> pixels;
    for (const int id : window) {
      for (const int operand : kernel.instructions[id].operands) {
        if (!is_follower[id] && is_follower[operand] && is_inner[operand]) pixels.insert(operand);
      }
    }
    if (pixels.size() == 1 && is_follower[load]) return Stencil{slides, *pixels.begin()};
  }
  return std::nullopt;
}

Kernel pixels_of(const Kernel& kernel, const Stencil& stencil, const Shape& corner,
                 const Shape& offsets, const Instruction& store) {
  Kernel result = kernel;
  result.instructions.clear();
  std::vector<int> renumbered(kernel.instructions.size());
  for (const int id : kernel.needed_by({stencil.pixel})) {
    Instruction it = kernel.instructions[id];
    for (std::size_t i = 0; i < corner.size(); ++i) {
      const auto& [place, tap, step, dilation] = stencil.slides[i];
      const Sym unit = floor_div(it.index.stride_along(tap).value_or(0), dilation);
      Sym::Replacements start{{tap.name(), 0}};
      if (place != 0) start[place.name()] = corner[i];
      it.index = it.index.substitute(start) + offsets[i] * unit;
    }
    for (int& operand : it.operands) operand = renumbered[operand];
    if (it.guard != Instruction::kNone) it.guard = renumbered[it.guard];
    renumbered[id] = result.add(std::move(it));
  }
  const int effect = result.add(store);
  result.instructions[effect].operands = {renumbered[stencil.pixel]};
  result.stages = {{{}, {effect}}};
  return result;
}

std::vector<Kernel> peel_borders(const Kernel& kernel) {
  const Sym& loop = kernel.outer.back();
  const auto step_of = [&](const Instruction& it) {
    const Sym step = it.index.stride_along(loop).value_or(0);
    return it.kind == Instruction::Kind::in_range && provably_at_most(1, step) ? step : 0;
  };
  Sym first = 0;
  Sym end = loop.extent();
  for (const Instruction& it : kernel.instructions) {
    if (step_of(it) == 0) continue;
    const Sym start = it.index.substitute({{loop.name(), 0}});
    first = max(first, ceil_div(-start, step_of(it)));
    end = min(end, ceil_div(it.extent - start, step_of(it)));
  }
  first = min(first, loop.extent());
  const Shape cuts{0, first, max(end, first), loop.extent()};
  std::vector<Kernel> parts;
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    if (cuts[i] == cuts[i + 1]) continue;
    Kernel& part = parts.emplace_back(kernel);
    part.outer.back() = Sym::index("within", cuts[i + 1] - cuts[i]);
    for (Instruction& it : part.instructions) {
      if (i == 1 && step_of(it) != 0) {
        it.index = 0;
        it.extent = 1;
      }
      it.index = it.index.substitute({{loop.name(), part.outer.back() + cuts[i]}});
    }
  }
  return parts;
}

Kernel with_neighbours(const Kernel& kernel, const Sym& loop, int count) {
  std::vector<int> effects;
  for (const fusion::Stage& stage : kernel.stages)
    std::ranges::copy(stage.effects, std::back_inserter(effects));
  Kernel result = kernel;
  result.instructions.clear();
  std::vector<std::vector<int>> copies(kernel.instructions.size());  // One, or `count` of them.
  for (const int id : kernel.needed_by(effects)) {
    const Instruction it = with_multiply_add(kernel, kernel.instructions[id]);
    const auto differs = [&](int other) {
      return other != Instruction::kNone && copies[other].size() > 1;
    };
    const bool varies = count > 1 && (it.index.depends_on(loop) || differs(it.guard) ||
                                      std::ranges::any_of(it.operands, differs));
    for (int neighbour = 0; neighbour < (varies ? count : 1); ++neighbour) {
      const auto own = [&](int other) { return copies[other][differs(other) ? neighbour : 0]; };
      Instruction copy = it;
      if (varies) copy.index = it.index.substitute({{loop.name(), loop + neighbour}});
      std::ranges::transform(it.operands, copy.operands.begin(), own);
      if (it.guard != Instruction::kNone) copy.guard = own(it.guard);
      copies[id].push_back(result.add(std::move(copy)));
    }
  }
  for (fusion::Stage& stage : result.stages) {
    for (const int effect : std::exchange(stage.effects, {}))
      std::ranges::copy(copies[effect], std::back_inserter(stage.effects));
  }
  return result;
}

}  // namespace tilestitch::codegen::cpu
