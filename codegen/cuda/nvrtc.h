#pragma once

#include <string>
#include <string_view>

#include "base/hash.h"
#include "runtime/target.h"

namespace tilestitch::codegen::cuda {

/// NVRTC is loaded on first use, so one build runs with or without it. It needs no GPU.
/// Its handle from dlopen(), or null.
void* nvrtc_library();
inline bool nvrtc_is_available() { return nvrtc_library() != nullptr; }

/// What ptxas reports for the worst function of a cubin.
struct Resources {
  std::int32_t registers = 0;
  std::int32_t spilled_bytes = 0;
  /// The number of a message such as C7510, with which it says that it has serialised wgmma, has
  /// added waits for it, or has ignored setmaxnreg.
  std::int32_t complaint = 0;

  bool falls_short() const { return spilled_bytes > 0 || complaint != 0; }
};

/// A cubin, which its Resources follow. Any number of threads may call it at once.
std::string compile_cubin(const std::string& source, const Target& target);
Resources resources_of(std::string_view cubin);

/// Of the compiler and its flags. It holds NVRTC's major version, and where there is none the
/// driver's.
Digest nvrtc_digest(const Target& target);

}  // namespace tilestitch::codegen::cuda
