// Stream order, the life of memory, and capture.
#include <sys/mman.h>

#include <bit>

#include "tests/support.h"

namespace simulator::test {
namespace {

CUresult increment(CUdeviceptr address, CUstream stream, int times = 1) {
  static const Module loaded(R"(
    KERNEL increment(volatile int* x, int times) { while (times-- > 0) *x = *x + 1; }
  )");
  return loaded.launch("increment", {1, 1, 0, stream}, address, times);
}

int read(CUdeviceptr address, CUstream stream = nullptr) {
  return download<int>(address, 1, stream)[0];
}

struct TwoStreams : OnGpu {
  TwoStreams() {
    must(increment(counter, nullptr, 0));
    must(cuCtxSynchronize());
  }

  void begin_capture() const {
    must(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  }

  CUstream first = new_stream();
  CUstream second = new_stream();
  CUdeviceptr counter = upload<int>({0});
  CUgraph graph = nullptr;
};

}  // namespace

TEST_CASE_METHOD(OnGpu, "device memory is poisoned, counted, and no host memory") {
  const auto before = counters().live_bytes;
  const CUdeviceptr address = allocate(100);
  CHECK(counters().live_bytes == before + 100);
  CHECK(read(address) == kFreshInt);
  CHECK(msync(std::bit_cast<void*>(address & ~0xFFFFULL), 1, MS_ASYNC) == -1);
  check_violation(cuMemsetD8Async(address + 1, 0, 100, nullptr), CUDA_ERROR_INVALID_VALUE,
                  "bounds");
  must(cuMemFree(address));
  CHECK(counters().live_bytes == before);
  check_violation(cuMemFree(address), CUDA_ERROR_INVALID_VALUE, "twice");
  must(increment(address, nullptr));
  check_violation(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "use after free");

  CUdeviceptr other = 0;
  simulator_fail_next_allocation();
  CHECK(cuMemAlloc(&other, 4) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemAlloc(&other, 4) == CUDA_SUCCESS);
}

TEST_CASE_METHOD(TwoStreams, "without an event a stream does not see another's work") {
  must(increment(counter, first));
  CHECK(read(counter, second) == 0);
  CHECK(read(counter, nullptr) == 0);
  order(first, second);
  CHECK(read(counter, second) == 1);
}

TEST_CASE_METHOD(TwoStreams, "unordered work does not always run in the order of the calls") {
  int overtaken = 0;
  for (int i = 0; i < 20; ++i) {
    must(cuMemsetD8Async(counter, 0, 4, first));
    must(increment(counter, second));
    must(cuCtxSynchronize());
    overtaken += read(counter) == 0 ? 1 : 0;
  }
  CHECK(overtaken > 0);
}

TEST_CASE_METHOD(TwoStreams, "the legacy stream and blocking streams wait for each other") {
  CUstream blocking = nullptr;
  must(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  must(increment(counter, blocking));
  CHECK(read(counter, nullptr) == 1);
  must(increment(counter, nullptr));
  CHECK(read(counter, blocking) == 2);
  must(cuStreamDestroy(blocking));
  check_violation(increment(counter, blocking), CUDA_ERROR_INVALID_HANDLE, "destroyed");
}

TEST_CASE_METHOD(TwoStreams, "stream-ordered memory lives from its allocation to its free") {
  const auto use = [&](bool waits_for_allocation, bool free_waits) {
    CUdeviceptr address = 0;
    must(cuMemAllocAsync(&address, 4, first));
    if (waits_for_allocation) order(first, second);
    must(increment(address, second));
    if (free_waits) order(second, first);
    must(cuMemFreeAsync(address, first));
    const CUresult result = cuStreamSynchronize(second);
    return result == CUDA_SUCCESS ? cuCtxSynchronize() : result;
  };
  CHECK(use(true, true) == CUDA_SUCCESS);
  check_violation(use(false, true), CUDA_ERROR_ILLEGAL_ADDRESS, "before the stream-ordered");
  check_violation(use(true, false), CUDA_ERROR_ILLEGAL_ADDRESS, "use after free");
}

TEST_CASE_METHOD(TwoStreams, "pageable memory is copied at the call, and pinned memory late") {
  int pageable = 5;
  must(cuMemcpyHtoDAsync(counter, &pageable, 4, first));
  pageable = 6;
  CHECK(read(counter, first) == pageable - 1);

  void* memory = nullptr;
  must(cuMemHostAlloc(&memory, 8, 0));
  int* pinned = static_cast<int*>(memory);
  pinned[0] = 7;
  must(cuMemcpyHtoDAsync(counter, pinned, 4, first));
  must(cuMemcpyDtoHAsync(pinned + 1, counter, 4, first));
  must(increment(reinterpret_cast<CUdeviceptr>(pinned + 1), first));
  pinned[0] = 8;
  CHECK(pinned[1] == kFreshInt);
  must(cuStreamSynchronize(first));
  CHECK(pinned[1] == 9);
  must(cuMemFreeHost(memory));
}

TEST_CASE_METHOD(TwoStreams, "polling makes progress, and the clock follows the work") {
  const auto time = [&](int times) {
    CUevent start = new_event();
    CUevent end = new_event();
    must(cuEventRecord(start, first));
    must(increment(counter, first, times));
    must(cuEventRecord(end, first));
    float milliseconds = 0;
    CHECK(cuEventElapsedTime(&milliseconds, start, end) == CUDA_ERROR_NOT_READY);
    CHECK(cuEventQuery(end) == CUDA_ERROR_NOT_READY);
    CHECK(cuStreamQuery(first) == CUDA_SUCCESS);
    must(cuEventElapsedTime(&milliseconds, start, end));
    return milliseconds;
  };
  const float brief = time(10);
  CHECK(time(1000) > brief);
  CHECK(time(10) == brief);
}

TEST_CASE_METHOD(TwoStreams, "a graph replays what was captured, across streams") {
  CUdeviceptr scratch = 0;
  begin_capture();
  must(cuMemAllocAsync(&scratch, 4, first));
  must(cuMemcpyDtoDAsync(scratch, counter, 4, first));
  order(first, second);
  must(increment(scratch, second, 10));
  order(second, first);
  must(cuMemcpyDtoDAsync(counter, scratch, 4, first));
  must(cuMemFreeAsync(scratch, first));
  must(cuStreamEndCapture(first, &graph));
  CHECK(read(counter, first) == 0);

  CUgraphExec executable = nullptr;
  must(cuGraphInstantiateWithFlags(&executable, graph, 0));
  must(cuGraphDestroy(graph));
  const auto before = counters().graph_launches;
  must(cuGraphLaunch(executable, nullptr));
  must(cuGraphLaunch(executable, second));
  must(cuGraphExecDestroy(executable));
  CHECK(read(counter, second) == 20);
  CHECK(counters().graph_launches == before + 2);
}

TEST_CASE_METHOD(TwoStreams, "what is illegal during capture spoils it") {
  const auto check = [&](CUresult expected, auto action) {
    begin_capture();
    CHECK(action() == expected);
    CHECK(cuStreamEndCapture(first, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  };
  CUdeviceptr address = 0;
  int value = 0;
  CUevent event = new_event();
  must(cuEventRecord(event, second));
  check(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamSynchronize(first); });
  check(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuCtxSynchronize(); });
  check(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuMemAlloc(&address, 4); });
  check(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        [&] { return cuMemcpyDtoHAsync(&value, counter, 4, first); });
  check(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, [&] { return cuStreamWaitEvent(first, event, 0); });
  check(CUDA_ERROR_CAPTURED_EVENT, [&] {
    must(cuEventRecord(event, first));
    return cuEventQuery(event);
  });
  CHECK(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL) ==
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);

  begin_capture();
  order(first, second);
  must(increment(counter, second));
  check_violation(cuStreamEndCapture(first, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                  "rejoined");
}

}  // namespace simulator::test
