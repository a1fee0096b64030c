#pragma once

#include "codegen/cuda/anchor_writer.h"

namespace tilestitch::codegen::cuda {

/// Of a panel of packed weights. kernels/cuda/panels.h lays it out.
constexpr int kPanelColumns = 32;

/// What the families of products with packed weights share.
class ProductWriter : public AnchorWriter {
 public:
  using AnchorWriter::AnchorWriter;

  Sym panel_count() const;
  std::string format_text() const;
  void write_panels(std::string_view name);
};

/// Whether it is a product whose weights were packed for a GPU.
bool reads_panels(const Kernel& kernel);
/// For each element of a product's right operand, in global memory.
double bytes_of_weight(const Kernel& kernel);
/// The cycles of a multiprocessor that it takes to decode such an element once.
double cycles_to_decode(const Kernel& kernel);

}  // namespace tilestitch::codegen::cuda
