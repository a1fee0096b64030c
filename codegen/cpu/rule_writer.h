#pragma once

#include "codegen/cpu/anchor_writer.h"

namespace tilestitch::codegen::cpu {

/// Defines `table` and `rule` of kernels/cpu/score_rule.h, for register tiles that are so wide.
void write_score_rule(AnchorWriter& writer, std::int64_t width);

}  // namespace tilestitch::codegen::cpu
