// Modules, their functions, and launches.
#include <cstring>

#include "driver/cubin.h"
#include "driver/streams.h"
#include "ptx/launch.h"

using namespace simulator;

namespace {

struct Module {
  Gpu* gpu;
  std::shared_ptr<Program> program;
  std::map<std::string, CUfunction> functions = {};
};

struct Function {
  Gpu* gpu;
  std::shared_ptr<Program> program;
  const Kernel* kernel;
  Image::Needs needs;
  int max_dynamic_shared_bytes;

  /// Registers are given out by eights, to four quarters of the multiprocessor alike.
  int threads_that_fit() const {
    const int of_warp = (std::max(needs.registers, 1) + 7) / 8 * 8 * kLanes;
    return kRegistersPerBlock / of_warp / 4 * 4 * kLanes;
  }
};

using Modules = Handles<CUmodule, Module>;
using Functions = Handles<CUfunction, Function>;

void check_arch(const Program& program, bool is_cubin) {
  const int built_for = program.arch;
  const int arch = machine().arch;
  if (program.is_for_one_arch && built_for != arch)
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "code for sm_", built_for, "a does not run on sm_", arch);
  if (built_for <= arch && (!is_cubin || built_for / 10 == arch / 10)) return;
  fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "code for sm_", built_for, " does not run on sm_", arch);
}

/// PTX 8 came with CUDA 12, and PTX 9 with CUDA 13.
void check_version(std::string_view ptx) {
  constexpr std::string_view kDirective = ".version";
  const int cuda =
      int(std::strtol(&ptx[ptx.find(kDirective) + kDirective.size()], nullptr, 10)) + 4;
  if (cuda > machine().driver_version / 1000)
    fail(CUDA_ERROR_INVALID_IMAGE, "the driver is too old for code from CUDA ", cuda);
}

int attribute_of(const Function& function, CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return std::min(int(function.kernel->max_threads), function.threads_that_fit());
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return int(function.kernel->shared_bytes);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return function.needs.stack_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return function.needs.registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return function.program->arch;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return function.max_dynamic_shared_bytes;
    default: fail(CUDA_ERROR_INVALID_VALUE, "the attribute ", attribute, " is not simulated");
  }
}

void check_limits(const Function& function, const Launch& launch) {
  const auto refuse = [&](CUresult code, const auto&... why) {
    fail(code, "kernel ", function.kernel->name, ": ", why...);
  };
  const Extent& grid = launch.grid;
  const Extent& block = launch.block;
  if (grid.count() == 0 || grid.x > kMaxGridWidth || std::max(grid.y, grid.z) > kMaxGridHeight) {
    refuse(CUDA_ERROR_INVALID_VALUE, "a grid of ", grid.x, " x ", grid.y, " x ", grid.z,
           " is out of range");
  }
  if (block.count() == 0 || block.count() > function.kernel->max_threads ||
      block.z > kMaxBlockDepth) {
    refuse(CUDA_ERROR_INVALID_VALUE, "a block of ", block.x, " x ", block.y, " x ", block.z,
           " is out of range, with a limit of ", function.kernel->max_threads, " threads");
  }
  if (block.count() > u64(function.threads_that_fit())) {
    refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, block.count(), " threads of ",
           function.needs.registers, " registers do not fit");
  }
  if (launch.dynamic_shared_bytes > u32(function.max_dynamic_shared_bytes)) {
    refuse(CUDA_ERROR_INVALID_VALUE, launch.dynamic_shared_bytes,
           " bytes of dynamic shared memory, ", "but it has opted in to ",
           function.max_dynamic_shared_bytes);
  }
}

std::vector<std::byte> pack_arguments(const Kernel& kernel, void** values) {
  require(values != nullptr || kernel.parameters.empty(), "kernelParams is null");
  std::vector<std::byte> packed(kernel.parameter_bytes);
  for (const Parameter& parameter : kernel.parameters) {
    std::memcpy(&packed[parameter.offset], *values++, parameter.size);
  }
  return packed;
}

Task task_of(CUfunction handle, const Function& function, Launch launch) {
  auto run = [=, launch = std::move(launch)] {
    require(Functions::all().contains(handle), "its module has been unloaded",
            CUDA_ERROR_ILLEGAL_INSTRUCTION);
    return run_kernel(*function.program, *function.kernel, launch, *function.gpu);
  };
  return {"kernel " + function.kernel->name, std::move(run)};
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* handle, const void* data) {
  return call(__func__, [&] {
    Gpu& gpu = current_gpu();
    require(data != nullptr, "the image is null");
    may_block_launches();
    Image image = read_image(data);
    check_version(image.ptx);
    Module module = {&gpu, parse_program(std::move(image.ptx), gpu)};
    check_arch(*module.program, image.is_cubin);
    for (const Kernel& kernel : module.program->kernels) {
      module.functions[kernel.name] =
          Functions::add({&gpu, module.program, &kernel, image.kernels[kernel.name],
                          kDefaultSharedBytes - int(kernel.shared_bytes)});
    }
    *handle = Modules::add(std::move(module));
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&] {
    const Module& module = Modules::get(handle);
    require(module.gpu == &current_gpu(), "the module belongs to another context",
            CUDA_ERROR_INVALID_CONTEXT);
    for (const auto& [name, function] : module.functions) Functions::remove(function);
    Modules::remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call(__func__, [&] {
    const Module& module = Modules::get(handle);
    if (!module.functions.contains(name))
      fail(CUDA_ERROR_NOT_FOUND, "there is no kernel '", name, "'");
    *function = module.functions.at(name);
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return call(__func__, [&] { *value = attribute_of(Functions::get(handle), attribute); });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    Function& function = Functions::get(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "the attribute cannot be set");
    require(
        value >= 0 && value <= machine().opt_in_shared_bytes() - int(function.kernel->shared_bytes),
        "the GPU has less shared memory than that");
    function.max_dynamic_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** arguments, void** extra) {
  return call(__func__, [&] {
    Stream& stream = current_stream(stream_handle);
    const Function& function = Functions::get(handle);
    require(function.gpu == stream.gpu, "the function belongs to another context",
            CUDA_ERROR_INVALID_HANDLE);
    require(extra == nullptr, "'extra' is not simulated", CUDA_ERROR_NOT_SUPPORTED);
    Launch launch = {{grid_x, grid_y, grid_z},
                     {block_x, block_y, block_z},
                     shared_bytes,
                     pack_arguments(*function.kernel, arguments),
                     u32(function.needs.registers)};
    check_limits(function, launch);
    enqueue(stream, task_of(handle, function, std::move(launch)));
    ++machine().kernel_launches;
  });
}
