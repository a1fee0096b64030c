#include "codegen/nvrtc.h"

#include <dlfcn.h>

#include <array>
#include <memory>
#include <vector>

#include "base/check.h"
#include "kernels/embedded.h"

namespace tilestitch::codegen {
namespace {

constexpr std::array kLibraries{"libnvrtc.so.13", "libnvrtc.so.12",
                                "/usr/local/cuda/lib64/libnvrtc.so"};

void* library() {
  static void* const handle = []() -> void* {
    for (const char* name : kLibraries) {
      if (void* found = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return found;
    }
    return nullptr;
  }();
  return handle;
}

/// Calls a function of NVRTC, whose header is not needed to build. Each returns 0 on success.
template <class... Args>
int call(const char* name, Args... args) {
  void* function = dlsym(library(), name);
  if (function == nullptr) fail<Error>("this NVRTC has no function {}", name);
  return reinterpret_cast<int (*)(Args...)>(function)(args...);
}

std::string fetch(void* program, const char* get_size, const char* get_bytes) {
  std::size_t size = 0;
  ensure(call(get_size, program, &size) == 0, get_size);
  std::string bytes(size, '\0');
  ensure(call(get_bytes, program, bytes.data()) == 0, get_bytes);
  return bytes;
}

}  // namespace

void* nvrtc_library() { return library(); }

std::string compile_cubin(const std::string& source, const std::string& architecture) {
  if (!nvrtc_is_available()) fail<Error>("CUDA needs NVRTC; found none of: {}", join(kLibraries));
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : embedded_headers()) {
    paths.push_back(header.path.data());
    texts.push_back(header.text.data());
  }
  void* program = nullptr;
  ensure(call("nvrtcCreateProgram", &program, source.c_str(), "kernel.cu",
              static_cast<int>(paths.size()), texts.data(), paths.data()) == 0,
         "nvrtcCreateProgram");
  const std::shared_ptr<void> owner(program,
                                    [](void* done) { call("nvrtcDestroyProgram", &done); });

  const std::string target = "--gpu-architecture=" + architecture;
  const std::array flags{target.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  const int status =
      call("nvrtcCompileProgram", program, static_cast<int>(flags.size()), flags.data());
  constexpr int kInvalidOption = 5;
  if (status == kInvalidOption) fail("NVRTC does not know the architecture '{}'", architecture);
  if (status != 0) internal_error(fetch(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog"));
  return fetch(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN");
}

}  // namespace tilestitch::codegen
