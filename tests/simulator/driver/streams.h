// Streams and captures, as the rest of the driver and the other libraries use them.
#pragma once

#include <thread>

#include "device/work.h"
#include "driver/call.h"

namespace simulator {

struct Stream;

/// A node comes after those that it depends on. Node 0 is the start.
struct Graph {
  struct Node {
    Task task;
    std::vector<size_t> after;
  };
  Gpu* gpu = nullptr;
  std::vector<Node> nodes = {{}};
  std::vector<std::shared_ptr<void>> user_objects = {};
};

struct Capture {
  Graph graph;
  std::vector<Stream*> streams;  ///< The first began it. Empty once it has ended.
  std::thread::id thread;
  CUstreamCaptureMode mode;
  bool is_spoilt = false;

  /// Fails the call, and with it the capture.
  [[noreturn]] void spoil(CUresult code, const char* why);
};

struct Stream {
  enum class Kind : u8 { legacy, blocking, non_blocking };

  Gpu* gpu;
  Kind kind;
  u64 number = 0;
  WorkRef last = nullptr;
  bool is_destroyed = false;
  std::shared_ptr<Capture> capture = nullptr;
  size_t last_node = 0;  ///< In the capture.
};

/// Null and the other special handles stand for streams of the current context.
Stream& stream_of(CUstream handle);
/// Also checks that the stream's context is current.
Stream& current_stream(CUstream handle);
/// Destroyed streams are among them until their work is done.
std::vector<Stream*> streams_of(const Gpu& gpu);

/// Puts the task on the stream, or into its capture.
void enqueue(Stream& stream, Task task, const WorkRef& also_after = nullptr);

void synchronise(Stream& stream);
void synchronise(Gpu& gpu);

/// Fails if a capture is under way whose mode forbids calls that allocate or wait.
void forbid_during_capture();

}  // namespace simulator
