#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "api/report.h"
#include "base/hash.h"
#include "base/settings.h"
#include "compiler/ir/graph.h"
#include "runtime/executable.h"

namespace tilestitch {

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

  /// Folds and packs some weights, and needs its program to be alive. Without the option `freeze`
  /// there is none.
  struct Preparation {
    std::vector<int> weights;  ///< Positions among the inputs.
    /// Preparations of any programs that agree in it give the same for the same weights.
    Digest recipe;
    std::shared_ptr<const Executable> executable;

    /// The caller decides how long the result holds.
    std::vector<Tensor> run(std::vector<Tensor> given, int threads) const;
  };

  const std::vector<Preparation>& preparations() const { return preparations_; }

  /// `prepared` has the results of all preparations, in order. It adds the sizes that it measures
  /// to `symbols`.
  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& prepared,
                          Bindings& symbols, Host& host, int threads) const;

  /// Compiles whatever no call has needed yet.
  const Report& report() const;

 private:
  class Pipeline;

  std::unique_ptr<Pipeline> pipeline_;
  std::vector<Preparation> preparations_;
  std::unique_ptr<Executable> main_;
};

}  // namespace tilestitch
