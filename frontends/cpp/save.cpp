#include <list>

#include "base/text.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"
#include "frontends/cpp/tracer/recording.h"
#include "serving/program_file.h"
#include "tilestitch/program.h"

namespace tilestitch {
namespace detail {

struct Saver {
  static const Recording& recording_of(const TracedGraph& graph) { return *graph.recording_; }
};

}  // namespace detail

namespace {

/// Its integer arguments and results become tensors.
ir::Graph with_tensors_only(const detail::Recording& recording) {
  ir::Graph graph = ir::with_typical(recording.graph, {});
  std::size_t arguments = recording.tensor_arguments();
  for (const Sym& size : recording.integer_arguments) {
    const std::string name = fmt::format("argument_{}", arguments++);
    graph.add(ir::Op::input, {}, {{"name", name}, {"size", size}, {"strides", Shape{}}},
              {DType::i64});
  }
  for (const Sym& size : recording.integer_results)
    graph.outputs.push_back(ops::size_value(graph, size));
  return graph;
}

}  // namespace

void save(const std::filesystem::path& path, const std::map<std::string, TracedGraph>& entries) {
  std::list<ir::Graph> graphs;
  std::vector<UnsavedEntry> unsaved;
  for (const auto& [name, traced] : entries) {
    const detail::Recording& recording = detail::Saver::recording_of(traced);
    unsaved.push_back({name, &graphs.emplace_back(with_tensors_only(recording)), {}});
    auto position = static_cast<int>(recording.tensor_arguments());
    for (const detail::Capture& capture : recording.captures) {
      if (capture.tensor) unsaved.back().held[position] = *capture.tensor;
      ++position;
    }
  }
  write_program(path, unsaved);
}

void save(const std::filesystem::path& path, const TracedGraph& graph) {
  save(path, std::map<std::string, TracedGraph>{{ir::kMainEntry, graph}});
}

}  // namespace tilestitch
