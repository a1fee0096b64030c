// A thin layer over the driver API, for the simulator's own tests.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cuda.h>

#include <string>
#include <vector>

#include "control.h"

namespace simulator::test {

/// Throws unless the call succeeded. Unlike Catch2's macros it may be used on any thread.
void must(CUresult result);

/// Checks the result and the last violation's text, then clears the error.
void check_violation(CUresult result, CUresult expected, const std::string& fragment);

void use_gpu(int ordinal);
SimulatorCounters counters();

/// A test's base: GPU 0 is current, and no error is left from earlier tests.
struct OnGpu {
  OnGpu();
};

/// For the simulated GPU's architecture. A cubin takes longer to build than PTX.
enum class Format : unsigned char { ptx, cubin, cubin_without_lines, cubin_for_sm_90a };
std::string compile(const std::string& source, Format format = Format::ptx);

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 32;
  unsigned shared_bytes = 0;
  CUstream stream = nullptr;
};

/// Loaded on the current GPU. Sources declare kernels with KERNEL.
class Module {
 public:
  explicit Module(const std::string& source, Format format = Format::ptx);

  CUfunction function(const std::string& name) const;

  template <class... Arguments>
  CUresult launch(const std::string& name, Shape shape, Arguments... arguments) const {
    std::vector<void*> pointers = {static_cast<void*>(&arguments)...};
    return cuLaunchKernel(function(name), shape.blocks, 1, 1, shape.threads, 1, 1,
                          shape.shared_bytes, shape.stream, pointers.data(), nullptr);
  }

  template <class... Arguments>
  CUresult run(const std::string& name, Shape shape, Arguments... arguments) const {
    const CUresult launched = launch(name, shape, arguments...);
    return launched == CUDA_SUCCESS ? cuStreamSynchronize(shape.stream) : launched;
  }

 private:
  CUmodule module_ = nullptr;
};

/// Does not order with the legacy stream.
CUstream new_stream();
CUevent new_event();
/// Makes what comes next on `later` wait for what is on `earlier` now.
void order(CUstream earlier, CUstream later);

/// Tests leave their few bytes to the end of the process.
CUdeviceptr allocate(size_t bytes);

template <class T>
CUdeviceptr upload(const std::vector<T>& values) {
  const CUdeviceptr address = allocate(values.size() * sizeof(T));
  must(cuMemcpyHtoDAsync(address, values.data(), values.size() * sizeof(T), nullptr));
  must(cuStreamSynchronize(nullptr));
  return address;
}

template <class T>
std::vector<T> download(CUdeviceptr address, size_t count, CUstream stream = nullptr) {
  std::vector<T> values(count);
  must(cuMemcpyDtoHAsync(values.data(), address, count * sizeof(T), stream));
  return values;
}

template <class Function>
auto tabulate(int count, Function function) {
  std::vector<decltype(function(0))> values(count);
  for (int i = 0; i < count; ++i) values[i] = function(i);
  return values;
}

/// What an int holds before it is written.
constexpr int kFreshInt = 0x7FFF7FFF;

}  // namespace simulator::test
