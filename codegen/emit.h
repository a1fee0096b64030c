#pragma once

#include <string>

#include "codegen/config.h"
#include "compiler/fusion/kernel.h"
#include "runtime/launch.h"
#include "runtime/target.h"

namespace tilestitch::codegen {

/// C++ for a CPU, or CUDA for a GPU. Its first line is a comment with the kernel's summary.
struct Source {
  std::string text;
  Division<Sym> division;
};

Source emit(const fusion::Kernel& kernel, const Config& config, const Target& target);

}  // namespace tilestitch::codegen
