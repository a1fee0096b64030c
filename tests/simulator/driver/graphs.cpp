// Capture, and the replay of what was captured.
#include "driver/streams.h"

using namespace simulator;

namespace {

struct Executable {
  Graph graph;
  WorkRef last_launch = nullptr;  ///< Launches of one executable never overlap.
};

using Graphs = Handles<CUgraph, Graph>;
using Executables = Handles<CUgraphExec, Executable>;
/// Its destructor runs under the machine's lock, so one that calls the driver hangs, as it may.
using UserObjects = Handles<CUuserObject, std::shared_ptr<void>>;

CUstreamCaptureStatus status_of(const Stream& stream) {
  const auto captures_blocking = [](const Stream* it) {
    return it->capture && it->kind == Stream::Kind::blocking;
  };
  if (stream.kind == Stream::Kind::legacy &&
      std::ranges::any_of(streams_of(*stream.gpu), captures_blocking))
    fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/// A graph that is still being captured is named by its address.
Graph& graph_of(CUgraph handle) {
  for (const Stream* stream : streams_of(current_gpu())) {
    if (stream->capture && reinterpret_cast<CUgraph>(&stream->capture->graph) == handle)
      return stream->capture->graph;
  }
  return Graphs::get(handle);
}

/// Whether the node depends on all others.
bool joins_all(const Graph& graph, size_t last) {
  std::vector<bool> is_reached(graph.nodes.size());
  is_reached[last] = true;
  for (size_t node = graph.nodes.size(); node-- > 0;) {
    if (!is_reached[node]) return false;
    for (const size_t before : graph.nodes[node].after) is_reached[before] = true;
  }
  return true;
}

void replay(Executable& executable, Stream& stream) {
  enqueue(stream, {}, executable.last_launch);
  std::vector<WorkRef> works = {stream.last};
  for (size_t i = 1; i < executable.graph.nodes.size(); ++i) {
    const Graph::Node& node = executable.graph.nodes[i];
    std::vector<WorkRef> after;
    after.reserve(node.after.size());
    for (const size_t before : node.after) after.push_back(works[before]);
    works.push_back(submit(node.task, std::move(after), stream.gpu));
  }
  enqueue(stream, {.run = [kept = executable.graph.user_objects] { return 0.0; }}, works.back());
  executable.last_launch = stream.last;
}

}  // namespace

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream& stream = current_stream(handle);
    require(stream.kind != Stream::Kind::legacy, "the legacy stream cannot be captured",
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream.capture, "the stream is capturing already", CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = std::make_shared<Capture>(
        Capture{{stream.gpu}, {&stream}, std::this_thread::get_id(), mode});
    stream.last_node = 0;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] { *status = status_of(stream_of(handle)); });
}

/// CUDA 13's header hides this version, which all drivers since 11.3 have.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, CUgraph* graph,
                                              const CUgraphNode** last, size_t* count) {
  return call(__func__, [&] {
    require(id == nullptr && last == nullptr && count == nullptr, "only the graph is simulated");
    const Stream& stream = stream_of(handle);
    *status = status_of(stream);
    if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
      *graph = reinterpret_cast<CUgraph>(&stream.capture->graph);
  });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "the one flag is required");
    require(references == 1, "only one reference is simulated");
    *object = UserObjects::add({data, destroy});
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return call(__func__, [&] {
    require(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, "only a move is simulated");
    graph_of(graph).user_objects.push_back(UserObjects::get(object));
    UserObjects::remove(object);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    *graph = nullptr;
    const Stream& stream = stream_of(handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
    if (capture->streams[0] != &stream) {
      capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
    }
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id()) {
      capture->spoil(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    }
    for (Stream* member : capture->streams) member->capture = nullptr;
    capture->streams.clear();
    if (capture->is_spoilt) fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joins_all(capture->graph, stream.last_node), "a stream has not rejoined the capture",
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *graph = Graphs::add(std::move(capture->graph));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return call(__func__, [&] {
    current_gpu();
    may_block_launches();
    require((flags & ~u64{CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY}) == 0,
            "flags are not simulated");
    *executable = Executables::add({Graphs::get(graph)});
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return call(__func__, [&] {
    Stream& stream = current_stream(stream_handle);
    Executable& executable = Executables::get(handle);
    require(executable.graph.gpu == stream.gpu, "the graph belongs to another context");
    if (stream.capture) {
      stream.capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "a graph is launched during capture");
    }
    replay(executable, stream);
    ++machine().graph_launches;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { Graphs::remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { Executables::remove(executable); });
}
