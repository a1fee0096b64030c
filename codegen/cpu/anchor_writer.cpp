#include "codegen/cpu/anchor_writer.h"

#include "codegen/cpu/stage_writer.h"

namespace tilestitch::codegen::cpu {

void AnchorWriter::open_parts(const Sym& parts, const Sym& work, std::int64_t work_per_claim) {
  const Shape outermost = anchor().is_packed() ? Shape{sequence()} : Shape{};
  open_tasks(concatenated(outermost, kernel().batch()), parts,
             ceil_div(work_per_claim, max(work, 1)));
}

void AnchorWriter::write_problem(std::string_view type,
                                 const std::vector<std::string_view>& matrices,
                                 const std::vector<std::pair<std::string_view, Sym>>& sizes,
                                 std::string_view last) {
  out().open(fmt::format("const {} problem", type), "};");
  auto name = matrices.begin();
  for (const fusion::Anchor::Matrix& matrix : anchor().operands) {
    if (name == matrices.end()) break;
    out().line(".{} = {{&{}[{}], {}, {}}},", *name++, buffer_name(kernel(), matrix.buffer),
               index_text(matrix.offset), index_text(matrix.row_stride),
               index_text(matrix.column_stride));
  }
  for (const auto& [field, size] : sizes) out().line(".{} = {},", field, index_text(size));
  if (!last.empty()) out().line("{},", last);
  out().close();
}

void AnchorWriter::write_attention_problem() {
  const fusion::Anchor& attention = anchor();
  std::vector<std::string_view> matrices{"query", "key", "value"};
  if (attention.has_mask()) matrices.emplace_back("mask");
  if (!attention.rule) define_attention_pieces(out(), attention);
  write_problem(fmt::format("Attention<{}, {}, {}>", attention.dtype, operand_dtype(kernel(), 1),
                            operand_dtype(kernel(), 0)),
                matrices,
                {{"queries", rows()},
                 {"value_width", value_width_of(kernel())},
                 {"key_width", attention.depth},
                 {"keys", attention.keys}},
                fmt::format(".scale = {}[0]", literal_text(attention.scale, attention.dtype)));
}

void AnchorWriter::write_scratch(std::string_view type, const std::vector<std::string>& fields) {
  out().open(fmt::format("const {} memory", type), "};");
  for (const std::string& field : fields) out().line("{},", field);
  out().close();
}

Source AnchorWriter::finish_with_epilogue(std::string_view call, int rows_ahead) {
  out().open(fmt::format("{}, part, memory, [&](Tile<{}> tile) TS_LAMBDA", call, anchor().dtype),
             "});");
  out().open(fmt::format("for (i64 {0} = tile.first_row; {0} < tile.last_row; ++{0})",
                         variable_name(kernel().row())));
  StageWriter(out(), kernel(), true, lanes())
      .write_rows("tile.first_column", "tile.last_column", {kernel().row(), rows_ahead});
  return finish();
}

}  // namespace tilestitch::codegen::cpu
