#pragma once

#include "codegen/cuda/module_writer.h"
#include "runtime/target.h"

namespace tilestitch::codegen::cuda {

struct RowTiling {
  int threads = 0;  ///< Of a block.
  int vector = 1;   ///< The most neighbouring elements that a thread takes at once.
  int lanes = 1;    ///< The threads that share a row.
  /// Whether neighbouring threads have different rows, or elements of one row.
  bool across_rows = false;
};

/// Whether threads must work together on a row. Otherwise each stage can be a pass of its own.
bool has_shared_rows(const Kernel& kernel);

/// By buffer. Only those of local buffers count.
std::vector<MemorySpace> find_spaces(const Kernel& kernel, const RowTiling& tiling,
                                     const Target& target);

/// A pass in which each row's threads run all stages of `kernel`, which has the module's buffers.
void write_rows(ModuleWriter& module, const Kernel& kernel, const RowTiling& tiling,
                const Target& target);

}  // namespace tilestitch::codegen::cuda
