#pragma once

#include "codegen/cuda/module_writer.h"

namespace tilestitch::codegen::cuda {

/// A block of `threads` transposes a square of this `side`, and each thread takes a `vector` at
/// once.
struct TransposeTile {
  int side = 0;
  int threads = 0;
  int vector = 1;
};

/// The pass of an elementwise kernel some of whose inputs lie across the threads.
void write_transposing(ModuleWriter& module, const TransposeTile& square);

}  // namespace tilestitch::codegen::cuda
