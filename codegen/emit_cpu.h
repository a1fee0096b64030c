#pragma once

#include <string>

#include "codegen/config.h"
#include "compiler/fusion/kernel.h"
#include "runtime/launch.h"
#include "runtime/target.h"

namespace tilestitch::codegen {

struct CpuSource {
  std::string text;
  Division<Sym> division;
};

/// The lanes of the kernel's vectors.
int lanes_of(const fusion::Kernel& kernel, const Target& target);

/// Which ways the vectors of a kernel without an anchor can run. One of them always can.
bool can_run_along_rows(const fusion::Kernel& kernel);
bool can_run_across_rows(const fusion::Kernel& kernel);
/// Whether a FewQueriesConfig suits the kernel.
bool can_take_few_queries(const fusion::Kernel& kernel);

/// The loads of an elementwise kernel that are contiguous along the loop `down`, and not along the
/// last. If there are any, a LoopConfig may transpose them.
struct Transposition {
  Sym down;
  std::vector<int> loads;
};
Transposition find_transposition(const fusion::Kernel& kernel);

CpuSource emit_cpu(const fusion::Kernel& kernel, const Config& config, const Target& target);

}  // namespace tilestitch::codegen
