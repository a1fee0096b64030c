#include "compiler/fusion/rule_builder.h"

#include "compiler/fusion/inliner.h"
#include "compiler/ir/score_rules.h"
#include "compiler/ops/sources.h"

namespace tilestitch::fusion {

ScoreRule build_rule(const ir::Node& attention, const Shape& batch, const Roots& roots,
                     const std::function<int(ir::Value root)>& buffer_of) {
  using Kind = Instruction::Kind;
  const ir::Graph& body = *attention.get<ir::Body>("rule");
  const Roots inputs = Roots::inputs_of(body);
  Kernel program;
  Inliner inliner(program, inputs, [&](ir::Value input, const Shape& index, int guard) {
    const int position = body.position_of(input);
    if (position == 0) return program.add({.kind = Kind::anchored, .dtype = input.dtype()});
    const ir::Value operand = attention.operands[ir::matrices_of_ruled(attention) + position - 1];
    const ir::Value base = roots.under(operand);
    return inliner.add({.kind = Kind::load,
                        .dtype = input.dtype(),
                        .guard = guard,
                        .buffer = buffer_of(base),
                        .index = offset_in(base, roots.strides_of(base), operand, index)});
  });

  const Shape block = attention.has("block") ? attention.get<Shape>("block") : Shape(2);
  ScoreRule rule{Sym::index("query", attention.operands[0].size(-2)),
                 Sym::index("key", attention.operands[1].size(-2)), block[0], block[1]};
  const Shape index = concatenated(batch, {rule.query, rule.key});
  const auto unless_one = [&](ir::Value result) {
    const auto number = ops::as_literal(result);
    return number && as_double(*number) == 1 ? Instruction::kNone : inliner.read(result, index);
  };
  rule.changed = inliner.read(body.outputs[0], index);
  rule.visible = unless_one(body.outputs[1]);
  if (attention.op == ir::Op::attention_backward) rule.slope = unless_one(body.outputs[2]);
  if (attention.has("gain")) rule.gain = unless_one(body.outputs.back());
  rule.instructions = std::move(program.instructions);
  return rule;
}

}  // namespace tilestitch::fusion
