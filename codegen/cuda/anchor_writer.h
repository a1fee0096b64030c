#pragma once

#include "codegen/cuda/module_writer.h"

namespace tilestitch::codegen::cuda {

/// What products and attention share: their operands, and the way to the epilogue.
class AnchorWriter : public ModuleWriter {
 public:
  using ModuleWriter::ModuleWriter;

  const fusion::Anchor& anchor() const { return kernel().anchor.value(); }
  Shape batch() const { return kernel().batch(); }
  const Sym& row() const { return kernel().row(); }
  const Sym& column() const { return kernel().column(); }

  /// With a block for each `part` of each `split` of each problem in the batch.
  void open_blocks(const Sym& parts, int splits, int threads, std::int64_t shared_bytes);

  /// Defines a `Source` for an operand. It goes to shared memory as `dtype`, and its lines are its
  /// rows unless it is `transposed`.
  void write_source(std::string_view name, int operand, DType dtype, Shape sizes,
                    bool transposed = false);

  /// Defines `problem`, `pieces` and `Softmax`.
  void write_attention_problem();
  /// Ends `call` with the lambda that gets the results.
  void write_epilogue(const std::string& call, int vector);

  /// Results on their way to a second pass, in scratch memory.
  struct Slabs {
    std::string first;  ///< The address of the current row in the first slab.
    std::string apart;
  };
  Slabs reserve_slabs(int count, const Sym& width);
  /// Like write_epilogue(), but it leaves them in the slab number `split`.
  void write_to_slabs(const std::string& call, int vector, const Slabs& slabs);
  /// A pass that runs the epilogue on the pack that `result` spells for a vector.
  void write_second_pass(int vector, const std::function<std::string(int)>& result);
  /// Spells a `Product`.
  std::string size_text() const;
  /// Ends a product's `call` with the epilogue, or leaves that to a second pass if the depth is
  /// split.
  void write_results(const std::string& call, int splits, int vector);

 private:
  void open_lambda(const std::string& call, int vector);
};

/// Of the shared memory that a block's results pass through. kernels/cuda/tiles.h lays it out.
std::int64_t results_bytes(std::int64_t rows, std::int64_t columns, DType dtype);

}  // namespace tilestitch::codegen::cuda
