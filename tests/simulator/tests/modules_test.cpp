// Images, contexts and the limits of a launch.
#include <thread>

#include "tests/support.h"

namespace simulator::test {
namespace {

constexpr const char* kSource = R"(
  KERNEL __launch_bounds__(256) count(int* out) { out[threadIdx.x] = threadIdx.x; }
  KERNEL greedy(float* data, int steps) {
    float values[100];
    for (int i = 0; i < 100; ++i) values[i] = data[i];
    while (steps-- > 0) {
      #pragma unroll
      for (int i = 0; i < 100; ++i) values[i] += values[(i + 7) % 100] * values[(i + 50) % 100];
    }
    for (int i = 0; i < 100; ++i) data[i] = values[i];
  }
)";

const Module& loaded_kernels() {
  static const Module loaded(kSource, Format::cubin);
  return loaded;
}

CUresult load(const std::string& image) {
  CUmodule module = nullptr;
  return cuModuleLoadData(&module, image.data());
}

std::string ptx_with(const std::string& statement, const std::string& target = "sm_80") {
  return ".version 8.0\n.target " + target + "\n.address_size 64\n.entry k() {\n.reg .b32 r;\n" +
         statement + "\n}";
}

/// The lines that end a statement, less their indentation.
std::vector<std::string> statements_in(const std::string& text, char separator) {
  std::vector<std::string> found;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::string line = text.substr(start, end - start);
    if (line.ends_with(';')) found.push_back(line.substr(line.find_first_not_of(" \t")));
    start = end + 1;
  }
  return found;
}

}  // namespace

// NVIDIA does not document this, and the simulator depends on it.
TEST_CASE_METHOD(OnGpu, "a cubin with line information carries its PTX", "[instructions]") {
  const std::string source = "KERNEL k(float* x) { x[threadIdx.x] = expf(*x); }";
  const std::string cubin = compile(source, Format::cubin);
  CHECK(cubin.find(".nv_debug_ptx_txt") != std::string::npos);
  const std::vector<std::string> expected = statements_in(compile(source), '\n');
  REQUIRE(expected.size() > 10);
  std::vector<std::string> carried = statements_in(cubin.substr(cubin.find(".address_size")), '\0');
  carried.resize(expected.size());
  CHECK(carried == expected);
  CHECK(load(cubin) == CUDA_SUCCESS);
  check_violation(load(compile(source, Format::cubin_without_lines)), CUDA_ERROR_INVALID_IMAGE,
                  "-lineinfo");
}

TEST_CASE_METHOD(OnGpu, "what the simulator cannot run is refused by name") {
  CHECK(load(ptx_with("add.s32 r, r, 1;")) == CUDA_SUCCESS);
  check_violation(load(ptx_with("vadd.u32.u32.u32 r, r, r, r;")), CUDA_ERROR_INVALID_PTX,
                  "'vadd.u32.u32.u32'");
  check_violation(load(ptx_with("add.sat.s32 r, r, 1;")), CUDA_ERROR_INVALID_PTX, "PTX line 6");
  check_violation(load(ptx_with("ld.mmio.u32 r, [r];")), CUDA_ERROR_INVALID_PTX, "'ld.mmio.u32'");
  check_violation(load(ptx_with("ret;", "sm_120")), CUDA_ERROR_NO_BINARY_FOR_GPU, "sm_120");
  check_violation(load("not an image"), CUDA_ERROR_INVALID_IMAGE, "neither");
}

TEST_CASE_METHOD(OnGpu, "launches keep to the limits of the GPU and the kernel") {
  const CUdeviceptr out = allocate(1024);
  must(loaded_kernels().run("count", {1, 256}, out));
  CHECK(download<int>(out, 256)[255] == 255);
  check_violation(loaded_kernels().run("count", {1, 257}, out), CUDA_ERROR_INVALID_VALUE,
                  "256 threads");
  check_violation(loaded_kernels().run("count", {0, 32}, out), CUDA_ERROR_INVALID_VALUE, "grid");
  check_violation(loaded_kernels().run("count", {1U << 31, 32}, out), CUDA_ERROR_INVALID_VALUE,
                  "grid");

  int registers = 0;
  must(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS,
                          loaded_kernels().function("greedy")));
  CHECK(registers >= 100);
  CHECK(loaded_kernels().run("greedy", {1, 256}, out, 1) == CUDA_SUCCESS);
  check_violation(loaded_kernels().run("greedy", {1, 1024}, out, 1),
                  CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "registers");
}

TEST_CASE_METHOD(OnGpu, "more than 48 KB of shared memory needs the opt-in") {
  const auto opt_in = [](int bytes) {
    return cuFuncSetAttribute(loaded_kernels().function("count"),
                              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  };
  const CUdeviceptr out = allocate(128);
  CHECK(loaded_kernels().run("count", {1, 32, 49152}, out) == CUDA_SUCCESS);
  check_violation(loaded_kernels().run("count", {1, 32, 49153}, out), CUDA_ERROR_INVALID_VALUE,
                  "opted in");
  must(opt_in(65536));
  CHECK(loaded_kernels().run("count", {1, 32, 65536}, out) == CUDA_SUCCESS);
  check_violation(opt_in(300'000), CUDA_ERROR_INVALID_VALUE, "less shared memory");
}

TEST_CASE_METHOD(OnGpu, "contexts belong to threads, and modules and memory to contexts") {
  CUresult elsewhere = CUDA_SUCCESS;
  std::thread([&] { elsewhere = cuCtxSynchronize(); }).join();
  check_violation(elsewhere, CUDA_ERROR_INVALID_CONTEXT, "no context");

  const Module& first = loaded_kernels();
  use_gpu(1);
  const CUdeviceptr out = allocate(128);
  check_violation(first.run("count", {}, out), CUDA_ERROR_INVALID_HANDLE, "another context");
  use_gpu(0);
  check_violation(first.run("count", {}, out), CUDA_ERROR_ILLEGAL_ADDRESS, "memory of GPU 1");
}

}  // namespace simulator::test
