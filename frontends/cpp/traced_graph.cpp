#include "base/check.h"
#include "compiler/ir/text.h"
#include "frontends/cpp/tracer/record_function.h"
#include "frontends/cpp/tracer/replay.h"
#include "tilestitch/trace.h"

namespace tilestitch {
namespace {

using detail::Recording;

TraceOptions completed(TraceOptions options, Mode mode) {
  options.mode = options.mode.value_or(mode);
  options.allow_captures = options.allow_captures.value_or(options.mode == Mode::real);
  return options;
}

/// The outer trace's Values, as tensors of their example shapes.
detail::Data examples_for(const detail::Traceable& outer, Mode mode) {
  detail::Trace& trace = detail::Trace::active();
  const Bindings& typical = trace.graph().symbols;
  detail::Data examples{.tensors = {}, .integers = {}, .structure = outer.structure};
  for (const ir::Value& value : trace.read(outer.tensors)) {
    examples.tensors.push_back(
        mode == Mode::real
            ? trace.example_of(value)
            : Tensor::borrow(nullptr, value.dtype(), evaluate(value.shape(), typical)));
  }
  for (const Dim& dim : outer.integers) {
    examples.integers.push_back(trace.symbols().to_sym(dim).evaluate(typical));
  }
  return examples;
}

}  // namespace

TracedGraph::TracedGraph(const detail::Body& body, const detail::Data& examples,
                         const TraceOptions& options)
    : recording_(std::make_shared<const Recording>(
          record_function(body, examples, completed(options, Mode::real), true))) {}

TracedGraph::TracedGraph(const detail::Body& body, const detail::Traceable& examples,
                         const TraceOptions& options) {
  const Mode outer = detail::Trace::active().context().options.mode.value_or(Mode::real);
  const Mode mode = options.mode.value_or(outer);
  recording_ = std::make_shared<const Recording>(
      record_function(body, examples_for(examples, mode), completed(options, mode), false));
}

std::string TracedGraph::text() const { return to_string(recording_->graph); }

std::vector<NodeInfo> TracedGraph::nodes() const {
  std::vector<NodeInfo> all;
  for (const auto& node : recording_->graph.nodes()) all.push_back(detail::describe(*node));
  return all;
}

std::map<std::string, std::int64_t> TracedGraph::symbols() const {
  const ir::Graph& graph = recording_->graph;
  std::map<std::string, std::int64_t> given(graph.symbols.begin(), graph.symbols.end());
  std::erase_if(given, [&](const auto& symbol) { return graph.measured.contains(symbol.first); });
  return given;
}

std::vector<std::string> TracedGraph::guards() const {
  std::vector<std::string> texts;
  for (const auto& [name, size] : recording_->ties) {
    texts.push_back(fmt::format("{} == {}", name, size));
  }
  for (const Guard& guard : recording_->graph.guards) texts.push_back(to_string(guard));
  return texts;
}

std::map<std::string, Tensor> TracedGraph::captures() const {
  std::map<std::string, Tensor> named;
  for (const auto& [name, tensor] : recording_->captures) {
    if (tensor) named[name] = *tensor;
  }
  return named;
}

bool TracedGraph::fits(const detail::Data& arguments) const {
  return recording_->bind(arguments).has_value();
}

void TracedGraph::decompose_in_place(const Decompositions& table, const Selector& selects) {
  const auto body = [&](const detail::Traceable& arguments) {
    return detail::Returned{detail::replay(*recording_, arguments, selects), recording_->skeleton};
  };
  const TraceOptions options{
      .mode = Mode::fake, .decompositions = table, .keep_composites = true, .allow_captures = true};
  recording_ = std::make_shared<const Recording>(record_function(body, *recording_, options));
}

detail::Traceable TracedGraph::replay(const detail::Traceable& arguments) const {
  return detail::replay(*recording_, arguments);
}

const void* TracedGraph::skeleton() const { return recording_->skeleton.get(); }

}  // namespace tilestitch
