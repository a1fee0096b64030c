// Initialisation, devices and contexts.
#include <cstdio>
#include <map>

#include "driver/streams.h"

namespace simulator {
namespace {

bool is_initialised = false;

/// Trivially destructible, because static destructors run after a thread's own.
struct ContextStack {
  std::array<Gpu*, 64> entries;
  size_t depth;
};
thread_local ContextStack contexts = {};

Gpu* current_or_null() {
  return contexts.depth == 0 ? nullptr : contexts.entries[contexts.depth - 1];
}

CUcontext context_of(Gpu* gpu) { return reinterpret_cast<CUcontext>(gpu); }

void push(CUcontext context) {
  require(contexts.depth < contexts.entries.size(), "contexts are pushed but not popped");
  const auto is_its = [&](Gpu& gpu) { return context_of(&gpu) == context; };
  const auto found = std::ranges::find_if(machine().gpus, is_its);
  require(found != machine().gpus.end(), "unknown context", CUDA_ERROR_INVALID_CONTEXT);
  contexts.entries[contexts.depth++] = &*found;
}

int attribute_of(CUdevice_attribute attribute, int ordinal) {
  const Machine& it = machine();
  const bool is_large = it.opt_in_shared_bytes() > 100 * 1024;
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, it.arch / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, it.arch % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kMultiprocessors},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kMaxBlockThreads},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, is_large ? 2048 : 1536},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, is_large ? 32 : 16},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, kMaxBlockThreads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, kMaxBlockThreads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, kMaxBlockDepth},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, kMaxGridWidth},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, kMaxGridHeight},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, kMaxGridHeight},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, kDefaultSharedBytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, it.opt_in_shared_bytes()},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, it.opt_in_shared_bytes() + 1024},
      {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, kRegistersPerBlock},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, kRegistersPerBlock},
      {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'000'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1'000'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 256},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, it.has_pools ? 1 : 0},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
      {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT},
      {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0},
      {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal + 1},
      {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0},
  };
  if (!values.contains(attribute)) {
    fail(CUDA_ERROR_INVALID_VALUE, "the attribute ", attribute, " is not simulated");
  }
  return values.at(attribute);
}

}  // namespace

void require_initialised() {
  require(is_initialised, "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
}

Gpu& current_gpu() {
  Gpu* gpu = current_or_null();
  if (!gpu) fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
  check_health(*gpu);
  return *gpu;
}

Gpu& gpu_numbered(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(machine().gpus)) fail(CUDA_ERROR_INVALID_DEVICE);
  return machine().gpus[ordinal];
}

}  // namespace simulator

using namespace simulator;

CUresult cuInit(unsigned flags) {
  const std::lock_guard lock(machine().mutex);
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  is_initialised = !machine().gpus.empty();
  return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = machine().driver_version;
  return CUDA_SUCCESS;
}

/// NVRTC calls this without checking that it exists.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = int(machine().gpus.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { *device = gpu_numbered(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return call(__func__, [&] {
    gpu_numbered(device);
    std::snprintf(name, size, "Simulated sm_%d", machine().arch);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] { *value = attribute_of(attribute, gpu_numbered(device).ordinal); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call(__func__, [&] {
    gpu_numbered(device);
    *bytes = kMemoryBytes;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] { *context = context_of(&gpu_numbered(device)); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] { gpu_numbered(device); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&] { *context = context_of(current_or_null()); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] { *device = current_gpu().ordinal; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] {
    if (contexts.depth > 0) --contexts.depth;
    if (context) push(context);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] { push(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    require(contexts.depth > 0, "no context is current on this thread", CUDA_ERROR_INVALID_CONTEXT);
    if (context) *context = context_of(current_or_null());
    --contexts.depth;
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&] { synchronise(current_gpu()); });
}
