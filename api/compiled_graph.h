#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/settings.h"
#include "compiler/ir/graph.h"
#include "compiler/passes/partition.h"
#include "runtime/executable.h"

namespace tilestitch {

/// What became of a graph, for people.
struct Report {
  struct Kernel {
    std::string summary;
    std::string config;
    int configs_measured = 0;
    int launches = 0;
    std::string source;
    std::vector<Origin> origins;
  };
  struct Subgraph {
    std::string label;
    std::vector<int> launches;  ///< Positions in `kernels`.
  };

  std::vector<Kernel> kernels;
  std::vector<Subgraph> subgraphs;
  std::vector<ir::Break> breaks;
};

std::string to_string(const Report& report);

/// A graph, planned. Every front end ends here. Each subgraph is tuned and compiled when a call
/// first gets to it.
class CompiledGraph {
 public:
  /// Gets the text of a subgraph, and returns a label for it.
  using Dumper = std::function<std::string(const std::string&)>;

  /// Runs the stages of the compiler in order.
  CompiledGraph(const ir::Graph& graph, const Settings& settings, const Dumper& dumper = nullptr);
  ~CompiledGraph();
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;

  /// The positions of the inputs that are frozen. Without the option `freeze` there are none.
  const std::vector<int>& frozen_inputs() const { return frozen_inputs_; }
  /// Folds and packs the frozen ones of `inputs`. The caller decides how long the result holds.
  std::vector<Tensor> prepare(const std::vector<Tensor>& inputs, int threads) const;

  /// Adds the sizes that it measures to `symbols`.
  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& prepared,
                          Bindings& symbols, Host& host, int threads) const;

  /// Compiles whatever no call has needed yet.
  const Report& report() const;

 private:
  class Pipeline;

  std::unique_ptr<Pipeline> pipeline_;
  std::vector<int> frozen_inputs_;
  std::unique_ptr<Executable> preparation_;
  std::unique_ptr<Executable> main_;
};

}  // namespace tilestitch
