#pragma once

#include <functional>
#include <string_view>

#include "codegen/cuda/points.h"
#include "codegen/source.h"

namespace tilestitch::codegen::cuda {

/// The frame of a GPU's kernel: a function for each of its passes.
class ModuleWriter {
 public:
  /// Includes that one of the kernels' headers.
  ModuleWriter(const Kernel& kernel, std::string_view config, std::string_view header);

  Writer& out() { return out_; }
  const Kernel& kernel() const { return kernel_; }
  DType index_type() const { return index_type_; }

  /// Ends the last pass, and starts a function in which `block` is the block's number.
  void open_pass(const Sym& blocks, int threads, std::int64_t shared_bytes = 0);
  /// With a block for each point of the loops, whose variables are defined.
  void open_pass_over(const Shape& loops, int threads, std::int64_t shared_bytes);
  /// A pass with a thread for each `vector` points of the loops. `write` gets the vector that a
  /// thread really takes, when the variables are defined.
  void write_map(const Shape& loops, int threads, int vector,
                 const std::function<void(int)>& write);

  /// An expression for new scratch memory, which lasts from pass to pass.
  std::string reserve(std::string_view type, const Sym& bytes);
  void add(tilestitch::cuda::LibraryProduct<Sym> product);
  /// Before the first pass, which gets it as the parameter whose name this returns.
  std::string add(tilestitch::cuda::TensorMap<Sym> map);

  Source finish();

 private:
  const Kernel& kernel_;
  DType index_type_;
  Writer out_;
  Division<Sym> division_;
};

}  // namespace tilestitch::codegen::cuda
