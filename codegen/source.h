#pragma once

#include <string>

#include "runtime/launch.h"

namespace tilestitch::codegen {

/// C++ for a CPU, or CUDA for a GPU. Its first line is a comment with the kernel's summary.
struct Source {
  std::string text;
  Division<Sym> division;
};

}  // namespace tilestitch::codegen
