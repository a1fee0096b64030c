// The names of the errors that the simulator gives.
#include <cuda.h>

namespace {

struct Error {
  CUresult code;
  const char* name;
  const char* meaning;
};

#define NAMED(code) code, #code

constexpr Error kErrors[] = {
    {NAMED(CUDA_SUCCESS), "no error"},
    {NAMED(CUDA_ERROR_INVALID_VALUE), "invalid argument"},
    {NAMED(CUDA_ERROR_OUT_OF_MEMORY), "out of memory"},
    {NAMED(CUDA_ERROR_NOT_INITIALIZED), "the driver is not initialised"},
    {NAMED(CUDA_ERROR_DEINITIALIZED), "the driver is shutting down"},
    {NAMED(CUDA_ERROR_NO_DEVICE), "there is no GPU"},
    {NAMED(CUDA_ERROR_INVALID_DEVICE), "there is no such GPU"},
    {NAMED(CUDA_ERROR_INVALID_IMAGE), "the module's image is not valid"},
    {NAMED(CUDA_ERROR_INVALID_CONTEXT), "the context is missing or wrong"},
    {NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU), "the module was built for another GPU"},
    {NAMED(CUDA_ERROR_INVALID_PTX), "the PTX is not understood"},
    {NAMED(CUDA_ERROR_INVALID_HANDLE), "invalid handle"},
    {NAMED(CUDA_ERROR_ILLEGAL_STATE), "the object is in the wrong state"},
    {NAMED(CUDA_ERROR_NOT_FOUND), "there is no such symbol"},
    {NAMED(CUDA_ERROR_NOT_READY), "the work is not done yet"},
    {NAMED(CUDA_ERROR_ILLEGAL_ADDRESS), "illegal memory access"},
    {NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), "the launch needs too many resources"},
    {NAMED(CUDA_ERROR_LAUNCH_TIMEOUT), "the work will never end"},
    {NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION), "illegal instruction"},
    {NAMED(CUDA_ERROR_MISALIGNED_ADDRESS), "misaligned address"},
    {NAMED(CUDA_ERROR_INVALID_ADDRESS_SPACE), "the address is in the wrong space"},
    {NAMED(CUDA_ERROR_LAUNCH_FAILED), "the kernel failed"},
    {NAMED(CUDA_ERROR_NOT_SUPPORTED), "not supported"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED), "not allowed during capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED), "an earlier error has spoilt the capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_MERGE), "two captures would merge"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED), "the capture began on another stream"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNJOINED), "a stream has not rejoined the capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION), "the capture would depend on outside work"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT), "the legacy stream would depend on a capture"},
    {NAMED(CUDA_ERROR_CAPTURED_EVENT), "the event was recorded in a capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD), "the capture began on another thread"},
    {NAMED(CUDA_ERROR_UNKNOWN), "unknown error"},
};

CUresult look_up(CUresult code, const char* Error::* field, const char** text) {
  *text = nullptr;
  for (const Error& error : kErrors) {
    if (error.code == code) *text = error.*field;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuGetErrorName(CUresult code, const char** text) {
  return look_up(code, &Error::name, text);
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  return look_up(code, &Error::meaning, text);
}
