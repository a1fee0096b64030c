#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/foreign.h"

// The part of the CUDA driver's interface that we use. Its handles are pointers, and so are
// addresses on a GPU. The names with a version are what cuda.h turns the plain ones into.
namespace tilestitch::cuda::driver {

const ForeignLibrary& library();

template <class... Args>
using Function = const ForeignFunction<library, Args...>;
using Handle = void*;

constexpr int kOutOfMemory = 2;
constexpr int kNotReady = 600;

constexpr int kClockKilohertz = 13;
constexpr int kMultiprocessors = 16;
constexpr int kL2Bytes = 38;
constexpr int kMajor = 75;
constexpr int kMinor = 76;
constexpr int kSharedBytesByOptIn = 97;
constexpr int kHasMemoryPools = 115;

constexpr int kDynamicSharedBytes = 8;
constexpr int kReleaseThreshold = 4;
constexpr unsigned kNonBlocking = 1;
constexpr unsigned kWithoutTiming = 2;
constexpr int kCaptureThisThread = 1;
constexpr int kCaptureRelaxed = 2;
constexpr unsigned kDestroyedAtAnyTime = 1;
constexpr unsigned kMoveReferences = 1;
constexpr std::uintptr_t kStreamOfThread = 2;

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  std::array<std::uint64_t, 9> unused{};
};

// clang-format off
inline Function<unsigned> init{"cuInit"};
inline Function<int*> version{"cuDriverGetVersion"};
inline Function<int, const char**> error_name{"cuGetErrorName"};
inline Function<int, const char**> error_string{"cuGetErrorString"};

inline Function<int*> device_count{"cuDeviceGetCount"};
inline Function<int*, int> device_get{"cuDeviceGet"};
inline Function<char*, int, int> device_name{"cuDeviceGetName"};
inline Function<int*, int, int> device_attribute{"cuDeviceGetAttribute"};
inline Function<Handle*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
inline Function<Handle*> current_context{"cuCtxGetCurrent"};
inline Function<Handle> push_context{"cuCtxPushCurrent_v2"};
inline Function<Handle*> pop_context{"cuCtxPopCurrent_v2"};
inline Function<> synchronize_context{"cuCtxSynchronize"};

inline Function<Handle*, const void*> load_module{"cuModuleLoadData"};
inline Function<Handle> unload_module{"cuModuleUnload"};
inline Function<Handle*, Handle, const char*> get_function{"cuModuleGetFunction"};
inline Function<Handle, int, int> set_function_attribute{"cuFuncSetAttribute"};
inline Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                Handle, void**, void**> launch_kernel{"cuLaunchKernel"};

inline Function<void**, std::size_t> allocate{"cuMemAlloc_v2"};
inline Function<void*> free{"cuMemFree_v2"};
inline Function<Handle*, const PoolProperties*> create_pool{"cuMemPoolCreate"};
inline Function<Handle, int, void*> set_pool_attribute{"cuMemPoolSetAttribute"};
inline Function<Handle, std::size_t> trim_pool{"cuMemPoolTrimTo"};
inline Function<void**, std::size_t, Handle, Handle> allocate_async{"cuMemAllocFromPoolAsync"};
inline Function<void*, Handle> free_async{"cuMemFreeAsync"};
inline Function<void**, std::size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
inline Function<void*, const void*, std::size_t, Handle> upload_async{"cuMemcpyHtoDAsync_v2"};
inline Function<void*, const void*, std::size_t, Handle> download_async{"cuMemcpyDtoHAsync_v2"};
inline Function<void*, const void*, std::size_t, Handle> copy_async{"cuMemcpyDtoDAsync_v2"};
inline Function<void*, unsigned char, std::size_t, Handle> memset_async{"cuMemsetD8Async"};

inline Function<Handle*, unsigned> create_stream{"cuStreamCreate"};
inline Function<Handle> destroy_stream{"cuStreamDestroy_v2"};
inline Function<Handle> synchronize_stream{"cuStreamSynchronize"};
inline Function<Handle, Handle, unsigned> await_event{"cuStreamWaitEvent"};
inline Function<Handle*, unsigned> create_event{"cuEventCreate"};
inline Function<Handle> destroy_event{"cuEventDestroy_v2"};
inline Function<Handle, Handle> record_event{"cuEventRecord"};
inline Function<Handle> synchronize_event{"cuEventSynchronize"};
inline Function<Handle> query_event{"cuEventQuery"};
inline Function<float*, Handle, Handle> elapsed_time{"cuEventElapsedTime_v2"};
inline Function<float*, Handle, Handle> elapsed_time_before_13{"cuEventElapsedTime"};

inline Function<Handle, int*> is_capturing{"cuStreamIsCapturing"};
inline Function<Handle, int*, std::uint64_t*, Handle*, Handle**, std::size_t*> capture_info{"cuStreamGetCaptureInfo_v2"};
inline Function<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
inline Function<Handle*, void*, void (*)(void*), unsigned, unsigned> create_user_object{"cuUserObjectCreate"};
inline Function<Handle, Handle, unsigned, unsigned> retain_user_object{"cuGraphRetainUserObject"};
inline Function<Handle, int> begin_capture{"cuStreamBeginCapture_v2"};
inline Function<Handle, Handle*> end_capture{"cuStreamEndCapture"};
inline Function<Handle*, Handle, unsigned long long> instantiate_graph{"cuGraphInstantiateWithFlags"};
inline Function<Handle, Handle> launch_graph{"cuGraphLaunch"};
inline Function<Handle> destroy_graph{"cuGraphDestroy"};
inline Function<Handle> destroy_instance{"cuGraphExecDestroy"};
// clang-format on

}  // namespace tilestitch::cuda::driver
