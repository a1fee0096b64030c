#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/settings.h"
#include "driver/pipeline.h"
#include "driver/plan_cache.h"
#include "runtime/executable.h"

namespace tilestitch {

class Compilation;
class Recorder;

/// A graph, ready to call. Every front end ends here. Each subgraph is tuned and compiled when a
/// call first gets to it.
class CompiledGraph {
 public:
  /// Without a `chosen` plan, it takes the best in the cache, or makes one.
  CompiledGraph(const ir::Graph& graph, const Settings& settings, const Dumper& dumper = nullptr,
                const std::optional<PlanCache::Stored>& chosen = std::nullopt);
  ~CompiledGraph();
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;

  /// It needs its program to be alive. Without the option `freeze` there is none.
  struct Preparation : SourceModule::Preparation {
    std::shared_ptr<const Executable> executable;

    /// The caller decides how long the result holds.
    std::vector<Tensor> run(std::vector<Tensor> given, int threads,
                            const std::vector<Tensor>& homes = {}) const;
  };

  Device device() const { return launch_options_.device; }
  const std::vector<Preparation>& preparations() const { return preparations_; }
  /// The positions of the inputs that a call itself uses, and not only a preparation.
  std::vector<int> inputs_in_use() const { return tilestitch::inputs_in_use(main_->plan()); }

  /// `prepared` has the results of all preparations, in order. The rest is as for Executable.
  std::vector<Tensor> run(std::vector<Tensor> inputs, const std::vector<Tensor>& prepared,
                          Bindings& symbols, Host& host, int threads,
                          const std::vector<Tensor>& homes = {}) const;
  /// For many calls with the same weights. `weights` has placeholders for the other inputs, and the
  /// calls then have placeholders for the weights.
  BoundInputs bind(std::vector<Tensor> weights, const std::vector<Tensor>& prepared) const;
  std::vector<Tensor> run(std::vector<Tensor> inputs, const BoundInputs& bound, Bindings& symbols,
                          Host& host, int threads, const std::vector<Tensor>& homes = {}) const;

  /// These compile whatever no call has needed yet.
  void load_all() const { main_->load_all(); }
  Report report() const;

 private:
  std::unique_ptr<Executable> executable_for(int part) const;

  std::vector<ir::Break> breaks_;
  Executable::LaunchOptions launch_options_;
  std::unique_ptr<Compilation> compilation_;
  std::unique_ptr<Recorder> recorder_;
  std::vector<Preparation> preparations_;
  std::unique_ptr<Executable> main_;
};

}  // namespace tilestitch
