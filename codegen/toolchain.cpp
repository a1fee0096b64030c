// What shapes an object besides its source. It needs none of LLVM's headers.
#include "base/text.h"
#include "codegen/cpu/clang.h"
#include "codegen/cuda/nvrtc.h"
#include "kernels/embedded.h"
#include "runtime/cpu/linker.h"

namespace tilestitch::codegen {

std::vector<std::string> flags_for(const Target& target) {
  // clang-format off
  std::vector<std::string> flags{
      "-triple", target.triple, "-target-cpu", target.cpu,
      "-emit-obj", "-std=c++20", "-O2", "-w", "-discard-value-names", "-disable-llvm-verifier",
      "-nostdsysteminc", "-nobuiltininc", "-I", "/", "-fno-rtti",
      "-mrelocation-model", "pic", "-pic-level", "2", "-fno-threadsafe-statics",
      // Integers wrap, and a * b + c fuses only where one expression spells it out.
      "-fwrapv", "-relaxed-aliasing", "-ffp-contract=on",
      // Kernels are vectorised and unrolled as written, which keeps compiling fast.
      "-fno-unroll-loops",
      "-mprefer-vector-width=" + std::to_string(8 * target.vector_bytes)};
  // clang-format on
  for (const std::string& feature : target.features) {
    flags.insert(flags.end(), {"-target-feature", feature});
  }
  return flags;
}

Digest toolchain_digest(const Target& target) {
  static const Digest of_headers = digest({join(embedded_headers(), "", &EmbeddedHeader::text)});
  const std::string headers = to_string(of_headers);
  if (target.is_gpu()) return digest({to_string(nvrtc_digest(target)), headers});
  return digest({llvm_version(), join(flags_for(target), " "), headers});
}

}  // namespace tilestitch::codegen
