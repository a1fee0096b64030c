#include "codegen/cpu/exponentials.h"

#include <algorithm>

#include "base/number.h"
#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {
namespace {

/// Compares what two stages compute at the same point of their loops.
class Repetition {
 public:
  Repetition(const Kernel& kernel, const fusion::Stage& earlier, const fusion::Stage& later)
      : kernel_(kernel), earlier_(earlier) {
    for (std::size_t i = 0; i < earlier.loops.size(); ++i)
      renamed_[earlier.loops[i].name()] = later.loops[i];
  }

  bool is_same(int first, int again, int depth = 0) const {
    using enum Instruction::Kind;
    constexpr int kDeepest = 4;
    const Instruction& a = kernel_.instructions[first];
    const Instruction& b = kernel_.instructions[again];
    const auto has_place_of_b = [&](const Instruction& it) {
      return it.buffer == b.buffer && it.index.substitute(renamed_) == b.index &&
             it.guard == Instruction::kNone && b.guard == Instruction::kNone;
    };
    if (first == again) return true;  // Stages share only what does not vary within a row.
    if (b.kind == load && is_local(kernel_, b)) {
      return std::ranges::any_of(earlier_.effects, [&](int id) {
        const Instruction& it = kernel_.instructions[id];
        return it.kind == store && it.operands[0] == first && has_place_of_b(it);
      });
    }
    const auto are_same = [&](int x, int y) { return is_same(x, y, depth + 1); };
    return depth < kDeepest && (a.kind == load || a.kind == apply || a.kind == literal) &&
           a.kind == b.kind && a.op == b.op && a.dtype == b.dtype && a.number == b.number &&
           has_place_of_b(a) && std::ranges::equal(a.operands, b.operands, are_same);
  }

 private:
  const Kernel& kernel_;
  const fusion::Stage& earlier_;
  Sym::Replacements renamed_;
};

/// Whether it takes from a term the highest of all such terms, and so is never positive.
bool is_below_peak(const Kernel& kernel, const fusion::Stage& stage, const Instruction& it) {
  if (it.kind != Instruction::Kind::apply || it.op != ir::Op::sub) return false;
  if (kernel.transforms_rows()) return false;  // Its local buffers change between stages.
  const Instruction& peak = kernel.instructions[it.operands[1]];
  if (peak.kind != Instruction::Kind::total || peak.op != ir::Op::max) return false;
  return std::ranges::any_of(kernel.stages, [&](const fusion::Stage& earlier) {
    return std::ranges::count(earlier.effects, it.operands[1]) > 0 &&
           fusion::extents_of(earlier.loops) == fusion::extents_of(stage.loops) &&
           Repetition(kernel, earlier, stage).is_same(peak.operands[0], it.operands[0]);
  });
}

bool is_only_added_to_one(const Kernel& kernel, int id) {
  const auto is_one = [&](int operand) {
    const Instruction& it = kernel.instructions[operand];
    return it.kind == Instruction::Kind::literal && as_double(it.number) == 1;
  };
  return std::ranges::all_of(kernel.instructions, [&](const Instruction& it) {
    return std::ranges::count(it.operands, id) == 0 ||
           (it.kind == Instruction::Kind::apply && it.op == ir::Op::add &&
            std::ranges::any_of(it.operands, is_one));
  });
}

}  // namespace

std::vector<std::string_view> find_cheaper_exponentials(const Kernel& kernel) {
  std::vector<std::string_view> found(kernel.instructions.size());
  for (const fusion::Stage& stage : kernel.stages) {
    for (const int id : kernel.needed_by(stage.effects)) {
      const Instruction& it = kernel.instructions[id];
      if (it.op != ir::Op::exp || it.dtype != DType::f32) continue;
      if (is_below_peak(kernel, stage, kernel.instructions[it.operands[0]])) {
        found[id] = "exp_below_peak";
      } else if (std::ranges::count(stage.effects, id) == 0 && is_only_added_to_one(kernel, id)) {
        found[id] = "exp_beside_one";
      }
    }
  }
  return found;
}

}  // namespace tilestitch::codegen::cpu
