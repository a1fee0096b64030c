// Stands in for clang.cpp, in a build without LLVM.
#include "base/check.h"
#include "codegen/clang.h"

namespace tilestitch::codegen {

std::string compile_object(const std::string& /*source*/, const Target& /*target*/) {
  fail("cannot compile a CPU kernel: Tilestitch was built with TILESTITCH_LLVM=none");
}

std::string clang_version() { return "none"; }

}  // namespace tilestitch::codegen
