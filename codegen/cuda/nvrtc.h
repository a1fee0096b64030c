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

/// What a cubin needs. ptxas reports it for the worst function.
struct Resources {
  std::int32_t cuda_major = 0;  ///< The least version of the driver.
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

/// A driver loads the cubins of its own major version of CUDA and of older ones. Without a driver,
/// NVRTC's version says which drivers are meant.
bool is_too_new(std::string_view cubin);

/// Of the flags. It leaves out NVRTC's version, which a machine without NVRTC cannot know.
Digest nvrtc_digest(const Target& target);

}  // namespace tilestitch::codegen::cuda
