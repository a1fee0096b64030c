#include "tests/support.h"

#include <nvrtc.h>

#include <stdexcept>

namespace simulator::test {

void must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* name = "an unknown error";
  cuGetErrorName(result, &name);
  throw std::runtime_error(std::string(name) + ": " + simulator_last_violation());
}

void check_violation(CUresult result, CUresult expected, const std::string& fragment) {
  const std::string text = simulator_last_violation();
  INFO("'" << text << "' should mention '" << fragment << "'");
  CHECK(result == expected);
  CHECK(text.find(fragment) != std::string::npos);
  simulator_clear_errors();
}

void use_gpu(int ordinal) {
  CUcontext context = nullptr;
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, ordinal));
  must(cuCtxSetCurrent(context));
}

SimulatorCounters counters() {
  SimulatorCounters counters{};
  simulator_read_counters(&counters);
  return counters;
}

OnGpu::OnGpu() {
  simulator_clear_errors();
  use_gpu(0);
}

std::string compile(const std::string& source, Format format) {
  int major = 0;
  int minor = 0;
  must(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  must(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  const bool is_ptx = format == Format::ptx;
  const std::string arch = (is_ptx ? "-arch=compute_" : "-arch=sm_") +
                           std::to_string(10 * major + minor) +
                           (format == Format::cubin_for_sm_90a ? "a" : "");
  std::vector options = {arch.c_str(), "-std=c++20", "-DKERNEL=extern \"C\" __global__ void"};
  if (format != Format::cubin_without_lines) options.push_back("-lineinfo");

  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "test.cu", 0, nullptr, nullptr);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    nvrtcDestroyProgram(&program);
    return bytes;
  };
  if (nvrtcCompileProgram(program, int(options.size()), options.data()) != NVRTC_SUCCESS) {
    throw std::runtime_error(fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  }
  return is_ptx ? fetch(nvrtcGetPTXSize, nvrtcGetPTX) : fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

Module::Module(const std::string& source, Format format) {
  must(cuModuleLoadData(&module_, compile(source, format).data()));
}

CUfunction Module::function(const std::string& name) const {
  CUfunction function = nullptr;
  must(cuModuleGetFunction(&function, module_, name.c_str()));
  return function;
}

CUstream new_stream() {
  CUstream stream = nullptr;
  must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUevent new_event() {
  CUevent event = nullptr;
  must(cuEventCreate(&event, CU_EVENT_DEFAULT));
  return event;
}

void order(CUstream earlier, CUstream later) {
  CUevent event = new_event();
  must(cuEventRecord(event, earlier));
  must(cuStreamWaitEvent(later, event, 0));
  must(cuEventDestroy(event));
}

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address = 0;
  must(cuMemAlloc(&address, bytes));
  return address;
}

}  // namespace simulator::test
