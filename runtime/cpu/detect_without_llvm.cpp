// Stands in for detect.cpp. It knows only the features that targets and engines ask about.
#include <sys/utsname.h>

#include <array>
#include <string_view>
#include <utility>

#include "runtime/cpu/detect.h"

namespace tilestitch {
namespace {

using Spellings = std::pair<std::string_view, std::string_view>;

/// As Linux and as LLVM spell them, in the order of the second.
constexpr std::array<Spellings, 17> kFeatures{{
    {" amx_bf16 ", "+amx-bf16"},
    {" amx_int8 ", "+amx-int8"},
    {" amx_tile ", "+amx-tile"},
    {" avx2 ", "+avx2"},
    {" avx512_bf16 ", "+avx512bf16"},
    {" avx512bw ", "+avx512bw"},
    {" avx512dq ", "+avx512dq"},
    {" avx512f ", "+avx512f"},
    {" avx512vl ", "+avx512vl"},
    {" avx512_vnni ", "+avx512vnni"},
    {" avx_vnni ", "+avxvnni"},
    {" bmi2 ", "+bmi2"},
    {" asimddp ", "+dotprod"},
    {" f16c ", "+f16c"},
    {" fma ", "+fma"},
    {" asimd ", "+neon"},
    {" sse4a ", "+sse4a"},
}};

}  // namespace

Cpu detect_cpu() {
  utsname system{};
  uname(&system);
  Cpu cpu{system.machine, "generic", {}};
  // x86 lists them under the first name, and Arm under the second.
  const std::string listed = " " + cpuinfo_field("flags") + cpuinfo_field("Features") + " ";
  for (const auto& [in_linux, in_llvm] : kFeatures) {
    if (listed.find(in_linux) != std::string::npos) cpu.features.emplace_back(in_llvm);
  }
  return cpu;
}

}  // namespace tilestitch
