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
  enqueue(stream, {}, works.back());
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
  return call(__func__, [&] {
    const Capture* capture = stream_of(handle).capture.get();
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capture) return;
    *status =
        capture->is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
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
