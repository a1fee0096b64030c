#include "compiler/fusion/kernel.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tilestitch::fusion {
namespace {

using Kind = Instruction::Kind;

std::string name_of(int instruction) { return fmt::format("v{}", instruction); }

std::string loops_text(const Shape& loops) {
  return join(loops, ", ",
              [](const Sym& loop) { return fmt::format("{} < {}", loop, loop.extent()); });
}

std::string text_of(const Instruction& it) {
  const std::string operands = join(it.operands, ", ", name_of);
  switch (it.kind) {
    case Kind::literal: return std::visit([](auto n) { return fmt::format("{}", n); }, it.number);
    case Kind::position: return to_string(it.index);
    case Kind::in_range: return fmt::format("0 <= {} < {}", it.index, it.extent);
    case Kind::lookup:
      return fmt::format("lookup({}) as {} < {}{}", operands, it.index, it.extent,
                         it.wrap ? " wrapping" : "");
    case Kind::load: return fmt::format("b{}[{}]", it.buffer, it.index);
    case Kind::apply: return fmt::format("{}({})", it.op, operands);
    case Kind::total: return fmt::format("total {}({})", it.op, operands);
    case Kind::running: return fmt::format("running {}({})", it.op, operands);
    case Kind::anchored: return "anchored";
    case Kind::sort: return fmt::format("sort {} of {} in b{}", it.index, it.extent, it.buffer);
    case Kind::hadamard: return fmt::format("hadamard of {} in b{}", it.extent, it.buffer);
    case Kind::store: break;
  }
  return fmt::format("{} {} into b{}[{}]", it.op, name_of(it.operands[0]), it.buffer, it.index);
}

std::string line_of(int id, const Instruction& it) {
  return fmt::format("  {}: {} = {}{}\n", name_of(id), it.dtype, text_of(it),
                     it.guard == Instruction::kNone ? "" : " if " + name_of(it.guard));
}

std::string text_of(const ScoreRule& rule) {
  std::string text = fmt::format("rule {} in blocks of {}, {}: changed={} visible={} slope={}\n",
                                 loops_text({rule.query, rule.key}), rule.block_queries,
                                 rule.block_keys, rule.changed, rule.visible, rule.slope);
  if (rule.gain != Instruction::kNone) text += fmt::format("  gain={}\n", rule.gain);
  for (int id = 0; const Instruction& it : rule.instructions) text += line_of(id++, it);
  return text;
}

std::string text_of(const Anchor& anchor) {
  std::string text = fmt::format("anchor {} {} depth={}", anchor.op, anchor.dtype, anchor.depth);
  if (anchor.op == ir::Op::attention || anchor.rule) {
    text +=
        fmt::format(" keys={} scale={} causal={} lse={} strict={} replaces={}", anchor.keys,
                    anchor.scale, anchor.causal, anchor.lse, anchor.strict, anchor.mask_replaces);
  }
  if (anchor.is_packed()) text += fmt::format(" sequences={}", anchor.sequences);
  if (anchor.op == ir::Op::attention_backward)
    text += fmt::format(" value_width={} parts={}", anchor.value_width, anchor.parts);
  if (anchor.format.terms > 1) text += fmt::format(" terms={}", anchor.format.terms);
  if (anchor.format.parts > 1) text += " split";
  if (anchor.format.has_small_weights) text += " small";
  if (anchor.format.code_bits != 0) text += fmt::format(" code_bits={}", anchor.format.code_bits);
  if (anchor.is_routed()) text += fmt::format(" routed by {}", loops_text({anchor.route}));
  if (const auto& windows = anchor.windows) {
    text += fmt::format(" runs of {} at {} + {}", windows->run_length, windows->row_offset,
                        windows->run_offset);
    if (windows->is_interleaved) text += " in turn";
  }
  if (const auto& gathered = anchor.gathered)
    text += fmt::format(" gathered at {} + {}", gathered->row_offset, gathered->column_offset);
  for (const Anchor::Matrix& matrix : anchor.operands) {
    text += fmt::format("\n  b{}[{}] strides=[{}, {}]", matrix.buffer, matrix.offset,
                        matrix.row_stride, matrix.column_stride);
  }
  return text + "\n" + (anchor.rule ? text_of(*anchor.rule) : "");
}

}  // namespace

int Kernel::add(Instruction instruction) {
  instructions.push_back(std::move(instruction));
  return static_cast<int>(instructions.size()) - 1;
}

void Kernel::for_each_sym(const std::function<void(Sym&)>& visit) {
  std::ranges::for_each(outer, visit);
  for (Stage& stage : stages) std::ranges::for_each(stage.loops, visit);
  for (Buffer& buffer : buffers) visit(buffer.elements);
  const auto visit_instruction = [&](Instruction& it) {
    visit(it.index);
    visit(it.extent);
  };
  std::ranges::for_each(instructions, visit_instruction);
  if (!anchor) return;
  visit(anchor->depth);
  visit(anchor->keys);
  visit(anchor->sequences);
  visit(anchor->value_width);
  if (auto& rule = anchor->rule) {
    for (Sym* it : {&rule->query, &rule->key, &rule->block_queries, &rule->block_keys}) visit(*it);
    std::ranges::for_each(rule->instructions, visit_instruction);
  }
  if (auto& windows = anchor->windows) {
    visit(windows->row_offset);
    visit(windows->run_offset);
  }
  if (auto& gathered = anchor->gathered) {
    for (Sym* part :
         {&gathered->row, &gathered->column, &gathered->row_offset, &gathered->column_offset})
      visit(*part);
  }
  for (Anchor::Matrix& matrix : anchor->operands) {
    for (Sym* part : {&matrix.offset, &matrix.row_stride, &matrix.column_stride}) visit(*part);
  }
}

std::vector<int> Kernel::needed_by(const std::vector<int>& wanted) const {
  std::vector<bool> needed(instructions.size());
  for (const int id : wanted) needed[id] = true;
  std::vector<int> ids;
  for (int id = static_cast<int>(instructions.size()) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    ids.push_back(id);
    const Instruction& it = instructions[id];
    if (it.kind == Kind::total && std::ranges::find(wanted, id) == wanted.end()) continue;
    for (const int operand : it.operands) needed[operand] = true;
    if (it.guard != Instruction::kNone) needed[it.guard] = true;
  }
  std::ranges::reverse(ids);
  return ids;
}

Shape extents_of(const Shape& loops) {
  Shape extents;
  for (const Sym& loop : loops) extents.push_back(loop.extent());
  return extents;
}

bool Kernel::has(Kind kind) const {
  return std::ranges::count(instructions, kind, &Instruction::kind) > 0;
}

bool has_running_product(const Kernel& kernel) {
  return std::ranges::any_of(kernel.instructions, [](const Instruction& it) {
    return it.kind == Kind::running && it.op == ir::Op::mul;
  });
}

bool has_inner_loops(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stages, [](const Stage& it) { return !it.loops.empty(); });
}

DType operand_dtype(const Kernel& kernel, int operand) {
  return kernel.buffers[kernel.anchor.value().operands[operand].buffer].dtype;
}

Precision precision_of(const Kernel& kernel) {
  const Anchor& anchor = kernel.anchor.value();
  if (!is_float(anchor.dtype)) return anchor.format.has_nibbles ? Precision::int4 : Precision::int8;
  if (anchor.format.parts > 1) return Precision::high;
  if (anchor.op == ir::Op::attention_backward) return Precision::full;
  return operand_dtype(kernel, 0) == DType::bf16 ? Precision::bf16 : Precision::full;
}

Sym value_width_of(const Kernel& kernel) {
  return kernel.column().extent() - (kernel.anchor.value().lse ? 1 : 0);
}

Sym keys_of(const Kernel& kernel) {
  const Anchor& anchor = kernel.anchor.value();
  return anchor.is_packed() ? ceil_div(kernel.row().extent(), max(anchor.sequences, 1))
                            : anchor.keys;
}

Sym flops_of(const Kernel& kernel) {
  if (!kernel.anchor) return 0;
  const Anchor& anchor = *kernel.anchor;
  Shape space = extents_of(kernel.outer);
  if (anchor.op == ir::Op::attention_backward) {
    space.end()[-2] = anchor.rule.value().query.extent();
    space.back() = 3 * anchor.depth + 2 * anchor.value_width;
    return 2 * element_count(space) * anchor.keys;
  }
  if (anchor.op != ir::Op::attention && !anchor.rule)
    return 2 * element_count(space) * anchor.depth;
  space.back() += anchor.depth;
  const Sym queries = space.end()[-2];
  const Sym keys = keys_of(kernel);
  return element_count(space) * (anchor.causal ? min(2 * keys, queries + 1) : 2 * keys);
}

Sym traffic_of(const Kernel& kernel) {
  // A kernel may touch only a part of a buffer, such as some rows of a table.
  std::vector<Sym> touched(kernel.buffers.size());
  for (const Stage& stage : kernel.stages) {
    const Sym points = element_count(extents_of(concatenated(kernel.outer, stage.loops)));
    for (const int id : kernel.needed_by(stage.effects)) {
      const int buffer = kernel.instructions[id].buffer;
      if (buffer != Instruction::kNone) touched[buffer] += points;
    }
  }
  if (const auto& anchor = kernel.anchor; anchor && anchor->rule) {
    for (std::size_t i = 0; i < touched.size(); ++i) touched[i] = kernel.buffers[i].elements;
  } else if (anchor) {
    const Shape outer = extents_of(kernel.outer);
    const Sym batch = element_count({outer.begin(), outer.end() - 2});
    const Sym& rows = outer.end()[-2];
    const Sym& depth = anchor->depth;
    const Sym& keys = anchor->is_packed() ? rows : anchor->keys;
    Shape sizes = anchor->op == ir::Op::attention
                      ? Shape{rows * depth, keys * depth, keys * outer.back(),
                              rows * keys_of(kernel), anchor->sequences}
                      : Shape{rows * depth, ceil_div(depth, anchor->format.rows()) *
                                                anchor->format.elements() * outer.back()};
    if (anchor->is_routed()) {  // Each row may take another matrix.
      sizes[1] *= anchor->operands[2].row_stride == 0 ? 1 : rows;
      sizes.push_back(rows);
    }
    for (std::size_t i = 0; i < anchor->operands.size(); ++i) {
      touched[anchor->operands[i].buffer] += batch * sizes[i];
    }
  }
  Sym bytes = 0;
  for (std::size_t i = 0; i < touched.size(); ++i) {
    const auto& [role, dtype, elements] = kernel.buffers[i];
    if (role != Kernel::Buffer::Role::local) bytes += min(touched[i], elements) * bytes_of(dtype);
  }
  return bytes;
}

std::string to_string(const Kernel& kernel) {
  constexpr std::array kRoles{"input", "output", "local", "staged"};
  std::string text;
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    const Kernel::Buffer& buffer = kernel.buffers[i];
    text += fmt::format("b{}: {} {}[{}]\n", i, kRoles.at(static_cast<std::size_t>(buffer.role)),
                        buffer.dtype, buffer.elements);
  }
  text += fmt::format("rows {}\n", loops_text(kernel.outer));
  if (kernel.anchor) text += text_of(*kernel.anchor);
  std::vector<bool> shown(kernel.instructions.size());
  for (const Stage& stage : kernel.stages) {
    text += fmt::format("stage {}\n", loops_text(stage.loops));
    for (const int id : kernel.needed_by(stage.effects)) {
      if (shown[id]) continue;
      shown[id] = true;
      text += line_of(id, kernel.instructions[id]);
    }
  }
  return text;
}

std::string summary_of(const Kernel& kernel) {
  std::string text = to_string(extents_of(kernel.outer));
  if (kernel.anchor) {
    text = fmt::format("{} {} depth {}", kernel.anchor->op, text, kernel.anchor->depth);
    if (kernel.anchor->is_routed())
      text += fmt::format(" routed among {}", kernel.anchor->route.extent());
    if (const Precision it = precision_of(kernel); it != Precision::full)
      text += " in " + to_string(it);
  } else if (kernel.stages.front().loops.empty()) {
    text = "elementwise " + text;
  } else {
    text = fmt::format("rows {} of {}", text, extents_of(kernel.stages.front().loops));
  }
  std::vector<std::string> work;
  for (const Instruction& it : kernel.instructions) {
    std::string name = it.kind == Kind::lookup ? "lookup" : to_string(it.op);
    if (it.kind == Kind::total || it.kind == Kind::running) name.insert(0, "reduce-");
    if (name != "copy" && std::ranges::find(work, name) == work.end()) work.push_back(name);
  }
  return work.empty() ? text : text + ", " + join(work, " ");
}

}  // namespace tilestitch::fusion
