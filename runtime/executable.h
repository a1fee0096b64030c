#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/locks.h"
#include "runtime/bound_inputs.h"
#include "runtime/host.h"
#include "runtime/launch.h"
#include "runtime/plan.h"
#include "runtime/schedule.h"

namespace tilestitch {

/// A plan and its kernels. Any number of threads may run it at once.
class Executable {
 public:
  /// Makes these kernels, which the subgraph with that label is the first to need. If it throws,
  /// the next call asks again.
  using Loader = std::function<std::vector<ReadyKernel>(const std::string& label,
                                                        const std::vector<int>& kernels)>;

  struct LaunchOptions {
    Device device;
    bool replays = false;  ///< As CUDA graphs.
  };

  Executable(Plan plan, Loader loader, LaunchOptions options,
             std::vector<std::unique_ptr<Executable>> bodies = {});

  const Plan& plan() const { return plan_; }
  Device device() const { return launch_options_.device; }

  /// Loads every kernel now, those of the bodies too.
  void load_all() const;

  /// `symbols` has a value for each size that the caller gives, and gains those that are measured.
  /// Inputs may be on any device, and are copied if kernels need them on another.
  /// An output is computed straight into its one of `homes` if that fits. They overlap nothing.
  /// `threads` is the size of the team, whatever the CPUs. With `bound`, `inputs` has placeholders
  /// for those, or ends before them.
  std::vector<Tensor> run(std::vector<Tensor> inputs, Bindings& symbols, Host& host, int threads,
                          const std::vector<Tensor>& homes = {},
                          const BoundInputs* bound = nullptr) const;

 private:
  class Call;

  std::vector<int> missing_kernels(const Plan::Subgraph& subgraph) const;
  void load(const Plan::Subgraph& subgraph) const;
  void make_ready(std::size_t step, Schedule::Layout::Subgraph& sized,
                  const Bindings& symbols) const;

  Plan plan_;
  Schedule schedule_;
  Loader loader_;
  LaunchOptions launch_options_;
  std::vector<std::unique_ptr<Executable>> bodies_;

  mutable InterruptibleMutex loading_;
  mutable Mutex mutex_;  ///< For the kernels and the layouts, until they are ready.
  mutable std::vector<ReadyKernel> kernels_;
};

}  // namespace tilestitch
