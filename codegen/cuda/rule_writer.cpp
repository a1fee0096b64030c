#include "codegen/cuda/rule_writer.h"

#include "base/number.h"

namespace tilestitch::codegen::cuda {
namespace {

/// Defines a lambda of the query, the key and `more` parameters, which returns those instructions.
void write_rule_piece(AnchorWriter& writer, std::string_view name, std::string_view type,
                      std::vector<int> results, std::string_view more = "") {
  Writer& out = writer.out();
  if (results.front() == Instruction::kNone) return out.line("const Absent {}{{}};", name);
  const fusion::ScoreRule& rule = writer.anchor().rule.value();
  const std::string returned =
      join(results, ", ", [](int it) { return it == Instruction::kNone ? "1" : value_name(it); });
  std::erase(results, Instruction::kNone);
  Kernel piece;
  piece.buffers = writer.kernel().buffers;
  piece.instructions = rule.instructions;
  out.open(fmt::format("const auto {} = [&](Index {}, Index {}{})", name, variable_name(rule.query),
                       variable_name(rule.key), more),
           "};");
  write_point(out, piece, {{}, results}, {});
  out.line("return {}{{{}}};", type, returned);
  out.close();
}

}  // namespace

void write_score_rule(AnchorWriter& writer) {
  const fusion::Anchor& anchor = writer.anchor();
  if (!anchor.rule) return writer.out().line("const Absent rule{{}};");
  const fusion::ScoreRule& rule = *anchor.rule;
  write_rule_piece(writer, "change", "Changed", {rule.changed, rule.slope},
                   ", Pack<f32, 1> result");
  write_rule_piece(writer, "see", "bool", {rule.visible});
  write_rule_piece(writer, "gain", "f32", {rule.gain});
  const Shape lengths{rule.query.extent(), rule.key.extent()};
  const Shape block{max(rule.block_queries, 1), max(rule.block_keys, 1)};
  if (rule.block_keys == 0) {
    writer.out().line("const Absent table{{}};");
  } else {
    writer.write_source("table", static_cast<int>(anchor.operands.size()) - 1, DType::i32,
                        {ceil_div(lengths[0], block[0]), ceil_div(lengths[1], block[1])});
  }
  writer.out().line(
      "const auto rule = score_rule({}, change, see, gain, table);",
      join(concatenated(lengths, block), ", ", [](const Sym& it) { return index_text(it); }));
}

}  // namespace tilestitch::codegen::cuda
