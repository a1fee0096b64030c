// Copies and fills.
#include <cstring>

#include "device/memory.h"
#include "driver/streams.h"

using namespace simulator;

namespace {

double nanoseconds_to_move(size_t size) { return 1000 + double(size) / 64; }

/// What can be said at the time of the call. The rest is checked when the work runs.
void check_range(u64 address, size_t size) {
  const Allocation* memory = find_allocation(address);
  if (!memory) fail(CUDA_ERROR_INVALID_VALUE, hex(address), " is no device address");
  if (!memory->holds(address, size)) {
    fail(CUDA_ERROR_INVALID_VALUE, "out of bounds: ", size, " bytes at offset ",
         i64(address - memory->base), " of an allocation of ", memory->size);
  }
  require(!memory->is_released, "use after free");
}

bool is_pinned(const void* pointer) {
  const Allocation* memory = find_allocation(reinterpret_cast<u64>(pointer));
  require(memory == nullptr || memory->origin == Origin::pinned,
          "a device address is given as a host one");
  return memory != nullptr;
}

void copy(u64 to, u64 from, size_t size, Stream& stream) {
  check_range(to, size);
  check_range(from, size);
  require(to == from || to >= from + size || from >= to + size, "the two ranges overlap");
  const auto run = [=] {
    std::memmove(bytes_at(to, size, nullptr), bytes_at(from, size, nullptr), size);
    return nanoseconds_to_move(size);
  };
  enqueue(stream, {"a copy", run});
}

void check_pageable_copy(u64 address, size_t size, const Stream& stream) {
  check_range(address, size);
  if (stream.capture) {
    stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "pageable memory is copied during capture");
  }
}

/// Pageable memory is staged before the call returns, but reaches the device in stream order.
void upload(u64 to, const void* from, size_t size, Stream& stream) {
  if (is_pinned(from)) return copy(to, reinterpret_cast<u64>(from), size, stream);
  check_pageable_copy(to, size, stream);
  const auto* bytes = static_cast<const std::byte*>(from);
  auto run = [to, staged = std::vector(bytes, bytes + size)] {
    std::memcpy(bytes_at(to, staged.size(), nullptr), staged.data(), staged.size());
    return nanoseconds_to_move(staged.size());
  };
  enqueue(stream, {"a copy to the device", std::move(run)});
}

/// A copy to pageable memory is done when the call returns.
void download(void* to, u64 from, size_t size, Stream& stream) {
  if (is_pinned(to)) return copy(reinterpret_cast<u64>(to), from, size, stream);
  check_pageable_copy(from, size, stream);
  // Staged, because after a deadlock the work outlives the call.
  const auto staged = std::make_shared<std::vector<std::byte>>(size);
  const auto run = [=] {
    std::memcpy(staged->data(), bytes_at(from, size, nullptr), size);
    return nanoseconds_to_move(size);
  };
  enqueue(stream, {"a copy to the host", run});
  synchronise(stream);
  std::memcpy(to, staged->data(), size);
}

template <class T>
void fill(u64 to, T value, size_t count, Stream& stream) {
  const size_t size = count * sizeof(T);
  check_range(to, size);
  require(to % sizeof(T) == 0, "the address is misaligned");
  const auto run = [=] {
    std::fill_n(reinterpret_cast<T*>(bytes_at(to, size, nullptr)), count, value);
    return nanoseconds_to_move(size);
  };
  enqueue(stream, {"a fill", run});
}

template <class Transfer, class To, class From>
CUresult call_transfer(const char* name, Transfer transfer, To to, From from, size_t count,
                       CUstream handle) {
  return call(name, [&] {
    Stream& stream = current_stream(handle);
    if (count > 0) transfer(to, from, count, stream);
  });
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return call_transfer(__func__, upload, to, from, size, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return call_transfer(__func__, download, to, from, size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return call_transfer(__func__, copy, to, from, size, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return call_transfer(__func__, fill<u8>, to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return call_transfer(__func__, fill<u32>, to, value, count, stream);
}
