// Events, which order streams and read the simulated clock.
#include "driver/streams.h"

using namespace simulator;

namespace {

struct Event {
  Gpu* gpu;
  bool is_timed;
  WorkRef work = nullptr;
  std::shared_ptr<Capture> capture = nullptr;  ///< If it was last recorded in one.
  size_t node = 0;
};

using Events = Handles<CUevent, Event>;

/// An event that the host may look at.
Event observed(CUevent handle) {
  const Event& event = Events::get(handle);
  if (event.capture)
    event.capture->spoil(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
  forbid_during_capture();
  return event;
}

void join_capture(Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  require(!capture.streams.empty(), "the event's capture has ended", CUDA_ERROR_CAPTURED_EVENT);
  if (stream.kind == Stream::Kind::legacy) {
    capture.spoil(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join a capture");
  }
  if (!stream.capture) {
    stream.capture = event.capture;
    stream.last_node = event.node;
    capture.streams.push_back(&stream);
    return;
  }
  if (stream.capture != event.capture) {
    stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is of another capture");
  }
  enqueue(stream, {});
  capture.graph.nodes.back().after.push_back(event.node);
}

}  // namespace

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call(__func__, [&] {
    *handle = Events::add({&current_gpu(), (flags & CU_EVENT_DISABLE_TIMING) == 0});
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return call(__func__, [&] { Events::remove(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call(__func__, [&] {
    Stream& stream = current_stream(stream_handle);
    Event& event = Events::get(handle);
    require(event.gpu == stream.gpu, "the event belongs to another context",
            CUDA_ERROR_INVALID_HANDLE);
    if (!stream.capture) enqueue(stream, {});
    event.work = stream.last;
    event.capture = stream.capture;
    event.node = stream.last_node;
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, "flags are not simulated");
    Stream& stream = current_stream(stream_handle);
    const Event& event = Events::get(handle);
    if (event.capture) return join_capture(stream, event);
    if (!event.work) return;
    if (stream.capture) {
      stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                            "a capture waits for an event outside it");
    }
    enqueue(stream, {}, event.work);
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    const Event event = observed(handle);
    finish(event.work);
    check_health(*event.gpu);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] {
    const Event event = observed(handle);
    const bool is_done = poll(event.work);
    check_health(*event.gpu);
    if (!is_done) fail(CUDA_ERROR_NOT_READY);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] {
    const auto time_of = [](const Event& event) {
      require(event.is_timed && event.work, "the event has no time", CUDA_ERROR_INVALID_HANDLE);
      check_health(*event.gpu);
      require(event.work->is_done, "nothing has waited for the event", CUDA_ERROR_NOT_READY);
      return event.work->finished_at;
    };
    *milliseconds = float((time_of(observed(end)) - time_of(observed(start))) / 1e6);
  });
}
