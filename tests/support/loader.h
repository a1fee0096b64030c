#pragma once

#include <utility>
#include <vector>

#include "runtime/executable.h"

namespace tilestitch::test {

/// Serves a plan from kernels that are loaded already, in the order of their ids.
inline Executable::Loader loader_of(std::vector<ReadyKernel> kernels) {
  return [all = std::move(kernels)](const auto& /*label*/, const std::vector<int>& ids) {
    std::vector<ReadyKernel> wanted;
    wanted.reserve(ids.size());
    for (const int id : ids) wanted.push_back(all[id]);
    return wanted;
  };
}

}  // namespace tilestitch::test
