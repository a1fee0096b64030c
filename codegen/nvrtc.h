#pragma once

#include <string>

namespace tilestitch::codegen {

/// NVRTC is loaded on first use, so one build runs with or without it. It needs no GPU.
/// Its handle from dlopen(), or null.
void* nvrtc_library();
inline bool nvrtc_is_available() { return nvrtc_library() != nullptr; }

/// Compiles CUDA source to a cubin for an architecture such as "sm_80".
std::string compile_cubin(const std::string& source, const std::string& architecture);

}  // namespace tilestitch::codegen
