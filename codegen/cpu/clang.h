#pragma once

#include <string>
#include <vector>

#include "runtime/target.h"

namespace tilestitch::codegen::cpu {

/// Compiles C++ source to an object file, with Clang in this process and no file on disk. Any
/// number of threads may call it at once. In a build without Clang it throws UserError.
std::string compile_object(const std::string& source, const Target& target);

/// In words, for people.
std::string clang_version();

/// What compile_object() passes to Clang.
std::vector<std::string> flags_for(const Target& target);

}  // namespace tilestitch::codegen::cpu
