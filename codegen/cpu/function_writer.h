#pragma once

#include "codegen/source.h"
#include "codegen/writer.h"
#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen::cpu {

/// The frame of a CPU kernel: its signature, its buffers, and the loop over its tasks.
class FunctionWriter {
 public:
  /// Includes those of the kernels' headers. Each local buffer is there `local_copies` times.
  FunctionWriter(const fusion::Kernel& kernel, std::string_view config,
                 const std::vector<std::string_view>& headers, int lanes,
                 std::int64_t local_copies = 0);

  Writer& out() { return out_; }
  const fusion::Kernel& kernel() const { return kernel_; }
  int lanes() const { return lanes_; }

  /// Opens the loop over tasks: `parts` of them for each point of `loops`. They are the innermost
  /// loop, unless `loops` has the index variable "part" elsewhere.
  void open_tasks(Shape loops, const Sym& parts, const Sym& grain);
  /// An expression for a pointer to more of the thread's scratch memory, which is aligned.
  std::string reserve(DType dtype, const Sym& elements);
  Source finish();

 private:
  const fusion::Kernel& kernel_;
  int lanes_;
  Writer out_;
  Division<Sym> division_;
};

}  // namespace tilestitch::codegen::cpu
