#include "driver/streams.h"

#include <map>

namespace simulator {
namespace {

using Streams = Handles<CUstream, Stream>;

thread_local CUstreamCaptureMode threads_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUstream create_stream(Gpu& gpu, Stream::Kind kind) {
  std::erase_if(Streams::all(), [](const auto& entry) {
    const Stream& old = entry.second;
    return old.is_destroyed && (!old.last || old.last->is_done);
  });
  CUstream handle = Streams::add({&gpu, kind});
  Streams::get(handle).number = reinterpret_cast<u64>(handle);
  return handle;
}

Stream& default_stream(bool is_per_thread) {
  static auto& handles = *new std::map<std::pair<int, std::thread::id>, CUstream>;
  Gpu& gpu = current_gpu();
  CUstream& handle =
      handles[{gpu.ordinal, is_per_thread ? std::this_thread::get_id() : std::thread::id()}];
  if (!handle)
    handle = create_stream(gpu, is_per_thread ? Stream::Kind::blocking : Stream::Kind::legacy);
  return Streams::get(handle);
}

/// What the stream's next work waits for. The legacy stream and blocking ones wait for each other.
std::vector<WorkRef> predecessors(const Stream& stream) {
  std::vector<WorkRef> found = {stream.last};
  if (stream.kind == Stream::Kind::non_blocking) return found;
  for (const Stream* other : streams_of(*stream.gpu)) {
    if (other->kind == Stream::Kind::non_blocking || other->kind == stream.kind) continue;
    if (other->capture) {
      other->capture->spoil(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                            "the legacy stream is used while a blocking stream captures");
    }
    found.push_back(other->last);
  }
  return found;
}

/// The work whose end the host sees as the end of the stream.
WorkRef end_of(Stream& stream) {
  if (stream.capture) {
    stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "waiting for a stream during its capture");
  }
  forbid_during_capture();
  const auto is_pending_elsewhere = [&](const WorkRef& work) {
    return work && !work->is_done && work != stream.last &&
           !(stream.last && precedes(*work, stream.last));
  };
  if (stream.kind == Stream::Kind::legacy &&
      std::ranges::any_of(predecessors(stream), is_pending_elsewhere)) {
    enqueue(stream, {});
  }
  return stream.last;
}

}  // namespace

void Capture::spoil(CUresult code, const char* why) {
  is_spoilt = true;
  fail(code, why);
}

Stream& stream_of(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY) return default_stream(false);
  if (handle == CU_STREAM_PER_THREAD) return default_stream(true);
  Stream& stream = Streams::get(handle);
  require(!stream.is_destroyed, "the stream is destroyed", CUDA_ERROR_INVALID_HANDLE);
  return stream;
}

Stream& current_stream(CUstream handle) {
  const Gpu& gpu = current_gpu();
  Stream& stream = stream_of(handle);
  require(stream.gpu == &gpu, "the stream belongs to another context", CUDA_ERROR_INVALID_HANDLE);
  return stream;
}

std::vector<Stream*> streams_of(const Gpu& gpu) {
  std::vector<Stream*> found;
  for (auto& [handle, stream] : Streams::all()) {
    if (stream.gpu == &gpu) found.push_back(&stream);
  }
  return found;
}

void enqueue(Stream& stream, Task task, const WorkRef& also_after) {
  if (stream.capture) {
    if (stream.capture->is_spoilt) fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    std::vector<Graph::Node>& nodes = stream.capture->graph.nodes;
    nodes.push_back({std::move(task), {stream.last_node}});
    stream.last_node = nodes.size() - 1;
    return;
  }
  std::vector<WorkRef> after = predecessors(stream);
  after.push_back(also_after);
  stream.last = submit(std::move(task), std::move(after), stream.gpu, stream.number);
}

void synchronise(Stream& stream) {
  const Gpu& gpu = *stream.gpu;
  finish(end_of(stream));
  check_health(gpu);
}

void synchronise(Gpu& gpu) {
  std::vector<WorkRef> ends;
  for (Stream* stream : streams_of(gpu)) {
    if (stream->capture) {
      stream->capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                             "waiting for a context during capture");
    }
    ends.push_back(stream->last);
  }
  finish(submit({}, ends, &gpu));
  check_health(gpu);
}

void forbid_during_capture() {
  if (threads_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& [handle, stream] : Streams::all()) {
    Capture* capture = stream.capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if ((capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == threads_mode) ||
        capture->thread == std::this_thread::get_id()) {
      capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "this call is not allowed during capture");
    }
  }
}

}  // namespace simulator

using namespace simulator;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] { std::swap(*mode, threads_mode); });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call(__func__, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    *handle = create_stream(current_gpu(),
                            flags == 0 ? Stream::Kind::blocking : Stream::Kind::non_blocking);
  });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int /*priority*/) {
  return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
  return call(__func__, [&] {
    Streams::get(handle);
    Stream& stream = stream_of(handle);
    require(!stream.capture, "the stream is destroyed during its capture",
            CUDA_ERROR_ILLEGAL_STATE);
    stream.is_destroyed = true;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&] { synchronise(stream_of(handle)); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = stream_of(handle);
    const bool is_done = poll(end_of(stream));
    check_health(*stream.gpu);
    if (!is_done) fail(CUDA_ERROR_NOT_READY);
  });
}
