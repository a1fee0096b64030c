#include "codegen/cuda/product_writer.h"

#include "base/number.h"
#include "codegen/cuda/cost_model.h"

namespace tilestitch::codegen::cuda {

Sym ProductWriter::panel_count() const { return ceil_div(column().extent(), kPanelColumns); }

std::string ProductWriter::format_text() const {
  const ir::ProductFormat& format = anchor().format;
  if (format.code_bits != 0) return fmt::format("ScaledCodes<{}>", format.code_bits);
  return format.has_nibbles ? "Nibbles" : "Bytes";
}

void ProductWriter::write_panels(std::string_view name) {
  const ir::ProductFormat& format = anchor().format;
  const fusion::Anchor::Matrix& panels = anchor().operands[1];
  const Sym bytes = floor_div(anchor().depth, format.rows()) * format.elements() * kPanelColumns *
                    bytes_of(operand_dtype(kernel(), 1));
  out().line("const auto {} = panels_at<{}>(&{}[{}], {}, {});", name, format_text(),
             buffer_name(kernel(), panels.buffer), index_text(panels.offset),
             index_text(panel_count()), index_text(bytes));
}

bool reads_panels(const Kernel& kernel) {
  return is_anchored_on(kernel, ir::Op::packed_matmul) &&
         kernel.anchor.value().operands[1].row_stride == kPanelColumns &&
         (operand_dtype(kernel, 0) == DType::i8 || kernel.anchor.value().format.code_bits != 0);
}

double bytes_of_weight(const Kernel& kernel) {
  const ir::ProductFormat& format = kernel.anchor.value().format;
  const double element = real(bytes_of(operand_dtype(kernel, 1)));
  return format.is_encoded() ? element * real(format.elements()) / real(format.rows()) : element;
}

double cycles_to_decode(const Kernel& kernel) {
  constexpr double kForNibble = 2;  // In instructions of a thread.
  constexpr double kForCode = 5;
  const ir::ProductFormat& format = kernel.anchor.value().format;
  if (!format.is_encoded()) return 0;
  return (format.has_nibbles ? kForNibble : kForCode) / kWarp / kWarpInstructions;
}

}  // namespace tilestitch::codegen::cuda
