#pragma once

#include <tilestitch/tilestitch.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "tests/support/harness.h"

// For tests that use the public interface.
namespace tilestitch::test {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

inline Options options() { return {.tune = Tune::off, .cache_dir = plain_settings().cache_dir}; }
inline TraceOptions symbolic() { return {.mode = Mode::symbolic}; }
inline TraceOptions whole() { return {.keep_composites = true}; }

inline Tensor filled(const Sizes& shape, float value) {
  const Tensor tensor = Tensor::empty(shape);
  std::fill_n(tensor.data(), tensor.numel(), value);
  return tensor;
}

inline Tensor counting(const Sizes& shape) {
  const Tensor tensor = Tensor::empty(shape);
  std::iota(tensor.data(), tensor.data() + tensor.numel(), 0.0F);
  return tensor;
}

inline Tensor floats(const Floats& values) { return Tensor::from({std::ssize(values)}, values); }
inline Tensor integers(const Sizes& values) { return Tensor::from({std::ssize(values)}, values); }

/// The operators of a graph, less its inputs and literals.
inline Names operators_of(const TracedGraph& graph) {
  Names names;
  for (const NodeInfo& node : graph.nodes()) {
    if (node.op != "input" && node.op != "literal") names.push_back(node.op);
  }
  return names;
}

inline bool mentions(const std::string& text, const std::string& fragment) {
  return text.find(fragment) != std::string::npos;
}

/// Collects the log for as long as it lives.
class LogRecorder {
 public:
  LogRecorder()
      : outer_(set_log_sink([this](LogLevel, const std::string& line) { text += line + '\n'; })) {}
  ~LogRecorder() { set_log_sink(outer_); }
  LogRecorder(const LogRecorder&) = delete;
  LogRecorder& operator=(const LogRecorder&) = delete;

  std::string text;

 private:
  LogSink outer_;
};

}  // namespace tilestitch::test
