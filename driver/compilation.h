#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "autotune/tuner.h"
#include "base/locks.h"
#include "driver/pipeline.h"
#include "driver/plan_cache.h"

namespace tilestitch {

/// Takes one graph to machine code: by a module from the cache, or else through the pipeline
/// and the tuner. Kernels are tuned and compiled when they are first asked for.
class Compilation {
 public:
  /// Compiling ahead of time, for exactly these settings. This CPU need not run the target.
  struct AheadOfTime {
    double seconds = std::numeric_limits<double>::infinity();  ///< For tuning.
  };
  /// Gets the part that is done, from 0 to 1.
  using Progress = std::function<void(double)>;

  /// A caller that has looked through the cache itself passes the plan that it has `chosen`.
  Compilation(const ir::Graph& graph, const Settings& settings, const Dumper& dumper = nullptr,
              std::optional<AheadOfTime> warming = std::nullopt,
              const std::optional<PlanCache::Stored>& chosen = std::nullopt);

  const SourceModule& module() const { return module_; }
  const PlanMetadata& metadata() const { return metadata_; }
  const Digest& family() const { return plans_.family(); }

  /// The kernels of a part's plan that the subgraph with that label needs. It is thread-safe.
  std::vector<ReadyKernel> load(int part, const std::string& label, const std::vector<int>& ids);
  /// Chooses every kernel, and puts it in the disk cache.
  void store_all(const Progress& progress);

 private:
  std::optional<PlanCache::Stored> find_stored() const;
  autotune::Tuner& tuner_for(int part);
  /// Calls `done` with each of the kernels when it has a config.
  void choose(int part, std::vector<int> ids, const std::function<void(int)>& done = nullptr);
  void choose_all(int part, const std::function<void(int)>& done = nullptr);
  void choose_one(int part, int id);
  void store_plan_if_complete();

  Settings settings_;
  std::optional<AheadOfTime> warming_;
  PlanCache plans_;
  PlanMetadata metadata_;
  std::optional<codegen::KernelStore> store_;
  Dump dump_;
  SourceModule module_;
  bool should_store_plan_ = false;

  /// By part. These are empty if the module came from the cache.
  std::vector<Planned::Kernels> planned_;
  std::vector<std::optional<autotune::Tuner>> tuners_;
  InterruptibleMutex compiling_;
};

}  // namespace tilestitch
