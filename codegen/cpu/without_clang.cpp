// Stands in for clang.cpp, in tilestitch::runtime and in a build without LLVM.
#include "base/check.h"
#include "codegen/cpu/clang.h"
#include "runtime/cpu/linker.h"

namespace tilestitch::codegen::cpu {

std::string compile_object(const std::string& /*source*/, const Target& /*target*/) {
  if (llvm_version().empty())
    fail("cannot compile a CPU kernel: Tilestitch was built with TILESTITCH_LLVM=none");
  fail(
      "the cache lacks a kernel, and tilestitch::runtime has no compiler. Run `tilestitch warm` "
      "from the same release, built with LLVM {}, and name its bundle in cache_layers",
      llvm_version());
}

std::string clang_version() { return "none"; }

}  // namespace tilestitch::codegen::cpu
