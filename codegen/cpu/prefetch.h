#pragma once

#include "codegen/writer.h"
#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen::cpu {

/// For the vector loop of a stage. A core that computes leaves the memory idle, so the costliest
/// stage fetches for the others: this row for the later ones, and the next row for the earlier.
void write_row_prefetches(Writer& out, const fusion::Kernel& kernel, const fusion::Stage& stage);

}  // namespace tilestitch::codegen::cpu
