// Allocating and freeing, at once or in stream order.
#include <utility>

#include "device/memory.h"
#include "driver/streams.h"

using namespace simulator;

namespace {

using Pools = Handles<CUmemoryPool, Gpu*>;

void require_pools() {
  require(machine().has_pools, "this GPU has no memory pools", CUDA_ERROR_NOT_SUPPORTED);
}

Allocation& take_memory(size_t size, Gpu& gpu, Origin origin) {
  if (std::exchange(machine().fails_next_allocation, false) ||
      size > kMemoryBytes - gpu.live_bytes) {
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  gpu.live_bytes += size;
  return reserve(size, &gpu, origin);
}

Allocation& allocation_to_free(u64 address, bool is_pinned) {
  Allocation* memory = find_allocation(address);
  if (!memory || memory->base != address || (memory->origin == Origin::pinned) != is_pinned) {
    fail(CUDA_ERROR_INVALID_VALUE, hex(address), " is not the start of an allocation");
  }
  require(!memory->is_released, "the memory is freed twice");
  return *memory;
}

void release(Allocation& memory) {
  memory.is_released = true;
  if (memory.gpu) memory.gpu->live_bytes -= memory.size;
}

CUdeviceptr allocate_in_order(size_t size, Gpu& gpu, Stream& stream) {
  require_pools();
  if (size == 0) return 0;
  Allocation& memory = take_memory(size, gpu, stream.capture ? Origin::graph : Origin::pool);
  const auto run = [&memory] {
    if (!memory.is_released || memory.pending_free || memory.origin == Origin::graph)
      begin_life(memory);
    return 0.0;
  };
  enqueue(stream, {.name = "an allocation", .run = run, .survives_errors = true});
  return memory.base;
}

void free_in_order(Allocation& memory, Stream& stream) {
  require_pools();
  if (stream.capture && memory.origin != Origin::graph) {
    stream.capture->spoil(CUDA_ERROR_INVALID_VALUE,
                          "a capture frees memory that it did not allocate");
  }
  const auto run = [&memory] {
    require(memory.data != nullptr, "nothing orders it after the allocation",
            CUDA_ERROR_ILLEGAL_ADDRESS);
    end_life(memory);
    return 0.0;
  };
  enqueue(stream,
          {"a free", run, [&memory](const WorkRef& work) { memory.pending_free = work; }, true});
  release(memory);
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return call(__func__, [&] {
    Gpu& gpu = current_gpu();
    forbid_during_capture();
    may_block_launches();
    require(size > 0, "the size is 0");
    Allocation& memory = take_memory(size, gpu, Origin::plain);
    begin_life(memory);
    *address = memory.base;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&] {
    if (address == 0) return;
    current_gpu();
    forbid_during_capture();
    may_block_launches();
    Allocation& memory = allocation_to_free(address, false);
    // Only memory from cuMemAlloc is waited for.
    if (memory.origin == Origin::plain) synchronise(*memory.gpu);
    release(memory);
    end_life(memory);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    *free = kMemoryBytes - current_gpu().live_bytes;
    *total = kMemoryBytes;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    require_pools();
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, "allocType must be PINNED");
    require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            "the location must be a device");
    *pool = Pools::add(&gpu_numbered(properties->location.id));
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    Pools::get(pool);
    require(value && attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT &&
                attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            "the attribute cannot be set so");
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t /*kept*/) {
  return call(__func__, [&] { Pools::get(pool); });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return call(__func__, [&] { Pools::remove(pool); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
  return call(__func__, [&] {
    *address = allocate_in_order(size, *Pools::get(pool), current_stream(stream));
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  return call(__func__,
              [&] { *address = allocate_in_order(size, current_gpu(), current_stream(stream)); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call(__func__, [&] {
    if (address != 0) free_in_order(allocation_to_free(address, false), current_stream(stream));
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return call(__func__, [&] {
    current_gpu();
    forbid_during_capture();
    may_block_launches();
    if (size > kMemoryBytes) fail(CUDA_ERROR_OUT_OF_MEMORY);
    *pointer = size == 0 ? nullptr : allocate_pinned(size).data;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned /*flags*/) {
  return call(__func__, [&] {
    *address = reinterpret_cast<CUdeviceptr>(pointer);
    require(reach(*address, 1, &current_gpu()).origin == Origin::pinned,
            "the memory is not pinned");
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    if (!pointer) return;
    forbid_during_capture();
    Allocation& memory = allocation_to_free(reinterpret_cast<u64>(pointer), true);
    synchronise(current_gpu());
    release(memory);
    end_life(memory);
  });
}
