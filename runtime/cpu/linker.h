#pragma once

#include <string_view>

#include "runtime/launch.h"

namespace tilestitch {

/// The symbol that every kernel's object defines.
constexpr std::string_view kKernelSymbol = "tilestitch_kernel";

/// Links an object file into this process, with LLVM ORC.
LoadedKernel link_kernel(std::string_view object);

/// Such as "22.1.8". It is empty in a build without LLVM.
std::string_view llvm_version();

/// Registers LLVM's back ends, once.
void initialize_llvm();

}  // namespace tilestitch
