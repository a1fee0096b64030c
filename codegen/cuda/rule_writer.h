#pragma once

#include "codegen/cuda/anchor_writer.h"

namespace tilestitch::codegen::cuda {

/// Defines `rule`, as kernels/cuda/score_rule.h takes it. It is Absent if the anchor has none.
void write_score_rule(AnchorWriter& writer);

}  // namespace tilestitch::codegen::cuda
