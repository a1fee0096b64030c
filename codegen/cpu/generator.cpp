#include "codegen/generator.h"

#include <algorithm>

#include "base/text.h"
#include "codegen/cpu/clang.h"
#include "runtime/cpu/linker.h"

namespace tilestitch::codegen::cpu {

#define TILESTITCH_CPU_FAMILIES \
  kLoops, kStencils, kMatmul, kDots, kAttention, kFewQueries, kAttentionBackward

extern const Family TILESTITCH_CPU_FAMILIES;
constexpr std::reference_wrapper<const Family> kFamilies[]{TILESTITCH_CPU_FAMILIES};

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
    if (feature[0] != kModelled) flags.insert(flags.end(), {"-target-feature", feature});
  }
  // Tuned for some other CPUs, LLVM renames registers after allocating them. Tiles of different
  // sizes do not survive that.
  if (std::ranges::count(target.features, "+amx-tile") > 0)
    flags.insert(flags.end(), {"-tune-cpu", "sapphirerapids"});
  return flags;
}

}  // namespace tilestitch::codegen::cpu

constexpr tilestitch::codegen::Generator tilestitch::codegen::kCpu{
    .families = cpu::kFamilies,
    .compile = cpu::compile_object,
    .compiler_identity =
        [](const Target& it) {
          return fmt::format("{} {}", llvm_version(), join(cpu::flags_for(it), " "));
        },
    .source_suffix = ".cpp"};
