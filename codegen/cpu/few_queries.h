#pragma once

#include "codegen/problem.h"

namespace tilestitch::codegen::cpu {

/// Whether no other family should take this attention. Only the one for few queries reads 16-bit
/// keys beside f32 queries. And only it skips masked keys, which the tuner's noise would not show.
bool needs_few_queries(const Problem& problem);

}  // namespace tilestitch::codegen::cpu
