#pragma once

#include <string>

#include "base/hash.h"
#include "runtime/target.h"

namespace tilestitch::codegen {

/// Compiles C++ source to an object file, with Clang in this process and no file on disk. Any
/// number of threads may call it at once.
std::string compile_object(const std::string& source, const Target& target);

std::string clang_version();

/// Covers all that shapes an object besides its source: Clang's version, the flags, the target and
/// the embedded headers.
Digest toolchain_digest(const Target& target);

}  // namespace tilestitch::codegen
