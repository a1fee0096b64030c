#include "codegen/cpu/rule_writer.h"

#include "codegen/cpu/stage_writer.h"

namespace tilestitch::codegen::cpu {
namespace {

/// A piece of the rule is a small kernel of its own, over the rows and lanes of a register tile.
/// Its loop over the lanes is the outer one, so what depends on those alone is computed once.
class PieceWriter {
 public:
  PieceWriter(AnchorWriter& writer, const Sym& row, const Sym& lane, std::int64_t width)
      : writer_(writer) {
    const Sym step = Sym::index("step", Sym::symbol("row_count"));
    place_ = step * width + lane - Sym::symbol("first_lane");
    piece_.buffers = writer.kernel().buffers;
    piece_.outer = {lane};
    piece_.stages = {{{step}, {}}};
    piece_.instructions = writer.anchor().rule.value().instructions;
    const Sym::Replacements rows{{row.name(), Sym::symbol("first_row") + step}};
    for (Instruction& it : piece_.instructions) {
      it.index = it.index.substitute(rows);
      if (it.kind != Instruction::Kind::anchored) continue;
      it = {.kind = Instruction::Kind::load,
            .dtype = it.dtype,
            .buffer = static_cast<int>(piece_.buffers.size()),
            .index = place_};
    }
  }

  /// Adds a parameter that gets the results of that instruction, if any. The first has the scores.
  void store(int result, DType dtype) {
    const auto buffer = static_cast<int>(piece_.buffers.size());
    piece_.buffers.push_back({Kernel::Buffer::Role::staged, dtype, 0});
    parameters_ += fmt::format("{}* {}, ", dtype, buffer_name(piece_, buffer));
    if (result == Instruction::kNone || piece_.instructions[result].buffer == buffer) return;
    if (piece_.instructions[result].dtype != dtype) {
      result = piece_.add({.kind = Instruction::Kind::apply,
                           .dtype = dtype,
                           .op = ir::Op::cast,
                           .operands = {result}});
    }
    piece_.stages[0].effects.push_back(piece_.add({.kind = Instruction::Kind::store,
                                                   .dtype = dtype,
                                                   .operands = {result},
                                                   .buffer = buffer,
                                                   .index = place_}));
  }

  void write(std::string_view name) {
    Writer& out = writer_.out();
    out.open(fmt::format("const auto {} = [&]({}Range row_range, Range lane_range) TS_LAMBDA", name,
                         parameters_),
             "};");
    out.line("const i64 first_row = row_range.first, row_count = row_range.count();");
    out.line("const i64 first_lane = lane_range.first, last_lane = lane_range.last;");
    if (!piece_.stages[0].effects.empty())
      StageWriter(out, piece_, true, writer_.lanes()).write_rows("first_lane", "last_lane");
    out.close();
  }

 private:
  AnchorWriter& writer_;
  Kernel piece_;
  Sym place_;
  std::string parameters_;
};

}  // namespace

void write_score_rule(AnchorWriter& writer, std::int64_t width) {
  const fusion::Anchor& anchor = writer.anchor();
  const fusion::ScoreRule& rule = anchor.rule.value();
  const bool is_backward = anchor.op == ir::Op::attention_backward;
  const auto new_piece = [&] {
    return is_backward ? PieceWriter(writer, rule.query, rule.key, width)
                       : PieceWriter(writer, rule.key, rule.query, width);
  };
  PieceWriter change = new_piece();
  change.store(rule.changed, anchor.dtype);
  if (is_backward) change.store(rule.slope, anchor.dtype);
  change.write("change");
  const bool hides = rule.visible != Instruction::kNone;
  if (hides) {
    PieceWriter see = new_piece();
    see.store(rule.visible, DType::i32);
    see.write("see");
  }
  writer.out().line("const ScoreRule rule{{change, {}}};", hides ? "see" : "Absent{}");

  if (rule.block_keys == 0) return writer.out().line("const BlockTable table{{}};");
  const auto& [buffer, offset, query_stride, key_stride] = anchor.operands.back();
  const auto rows_first = [&](const Sym& of_queries, const Sym& of_keys) {
    return fmt::format("{}, {}", index_text(is_backward ? of_queries : of_keys),
                       index_text(is_backward ? of_keys : of_queries));
  };
  writer.out().line("const BlockTable table{{{{&{}[{}], {}}}, {}}};",
                    buffer_name(writer.kernel(), buffer), index_text(offset),
                    rows_first(query_stride, key_stride),
                    rows_first(max(rule.block_queries, 1), max(rule.block_keys, 1)));
}

}  // namespace tilestitch::codegen::cpu
