#pragma once

#include "codegen/emit.h"

// What decides the configs that a CPU can run a kernel with.
namespace tilestitch::codegen {

/// The lanes of the kernel's vectors.
int lanes_of(const fusion::Kernel& kernel, const Target& target);

/// Which ways the vectors of a kernel without an anchor can run. One of them always can.
bool can_run_along_rows(const fusion::Kernel& kernel);
bool can_run_across_rows(const fusion::Kernel& kernel);
/// Whether a FewQueriesConfig suits the kernel.
bool can_take_few_queries(const fusion::Kernel& kernel);

}  // namespace tilestitch::codegen
