#pragma once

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
  };

  std::vector<Kernel> kernels;
  /// For each stretch between extern operators, the kernels that it launches, in order.
  std::vector<std::vector<int>> subgraphs;
  std::vector<ir::Break> breaks;
};

std::string to_string(const Report& report);

/// A graph, compiled. Every front end ends here.
class CompiledGraph {
 public:
  /// Runs the stages of the compiler in order.
  CompiledGraph(const ir::Graph& graph, const Settings& settings);

  /// The positions of the inputs that are frozen. Without the option `freeze` there are none.
  const std::vector<int>& frozen_inputs() const { return frozen_inputs_; }
  /// Folds and packs the frozen ones of `inputs`. The caller decides how long the result holds.
  std::vector<Tensor> prepare(const std::vector<Tensor>& inputs, int threads) const;

  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& prepared,
                          const Bindings& symbols, Host& host, int threads) const;

  const Report& report() const { return report_; }

 private:
  std::vector<int> frozen_inputs_;
  std::unique_ptr<Executable> preparation_;
  std::unique_ptr<Executable> main_;
  Report report_;
};

}  // namespace tilestitch
