#include "runtime/cuda/driver.h"

#include "base/text.h"

namespace tilestitch::cuda::driver {
namespace {

std::string explain(int status) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (error_name.attempt(status, &name) != 0 || error_string.attempt(status, &meaning) != 0)
    return fmt::format("error {}", status);
  return fmt::format("{} ({})", meaning, name);
}

}  // namespace

const ForeignLibrary& library() {
  static const auto* const instance =
      new ForeignLibrary({"NVIDIA's driver", {"libcuda.so.1"}, "TILESTITCH_CUDA_LIBRARY", explain});
  return *instance;
}

}  // namespace tilestitch::cuda::driver
