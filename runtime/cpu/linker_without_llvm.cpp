// Stands in for linker.cpp.
#include "base/check.h"
#include "runtime/cpu/linker.h"

namespace tilestitch {

LoadedKernel link_kernel(std::string_view /*object*/) {
  fail("cannot load a CPU kernel: Tilestitch was built with TILESTITCH_LLVM=none");
}

std::string_view llvm_version() { return {}; }

}  // namespace tilestitch
