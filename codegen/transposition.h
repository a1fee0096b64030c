#pragma once

#include <vector>

#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen {

/// The loads of an elementwise kernel that are contiguous along the loop `down`, and not along the
/// last. If there are any, a config may transpose them.
struct Transposition {
  Sym down;
  std::vector<int> loads;
};

Transposition find_transposition(const fusion::Kernel& kernel);

}  // namespace tilestitch::codegen
