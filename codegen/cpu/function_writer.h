#pragma once

#include <string_view>

#include "codegen/cpu/choices.h"
#include "codegen/writer.h"

namespace tilestitch::codegen {

/// The frame of a CPU kernel: its signature, its buffers, and the loop over its tasks.
class FunctionWriter {
 public:
  FunctionWriter(const fusion::Kernel& kernel, const Config& config, int lanes);

  Source finish();

 protected:
  /// Includes that one of the kernels' headers. Each local buffer is there `local_copies` times.
  void open_function(std::string_view header, std::int64_t local_copies = 0);
  /// Opens the loop over tasks: `parts` of them for each point of `loops`.
  void open_tasks(Shape loops, const Sym& parts, const Sym& grain);

  Shape outer_loops_but(std::int64_t last) const {
    return {kernel_.outer.begin(), kernel_.outer.end() - last};
  }
  const Sym& columns() const { return kernel_.outer.back().extent(); }

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  const fusion::Kernel& kernel_;
  int lanes_;
  Writer out_;
  Division<Sym> division_;
  // NOLINTEND(*-non-private-member-variables-in-classes)
};

Source emit_loops(const fusion::Kernel& kernel, const LoopConfig& config, int lanes);
/// For any other config.
Source emit_anchored(const fusion::Kernel& kernel, const Config& config, int lanes);

}  // namespace tilestitch::codegen
