#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/arena_layout.h"
#include "runtime/host.h"
#include "runtime/launch.h"
#include "runtime/plan.h"

namespace tilestitch {

/// A plan and its kernels. Any number of threads may run it at once.
class Executable {
 public:
  Executable(Plan plan, std::vector<ReadyKernel> kernels);

  const Plan& plan() const { return plan_; }

  /// `symbols` has a value for each of the program's symbolic sizes.
  std::vector<Tensor> run(std::vector<Tensor> inputs, const Bindings& symbols, Host& host,
                          int threads) const;

 private:
  struct Instance;
  class Call;

  std::shared_ptr<const Instance> instance_for(const Bindings& symbols) const;

  Plan plan_;
  std::vector<ReadyKernel> kernels_;
  std::vector<Lifetime> lifetimes_;  ///< Of each buffer, without its size.

  mutable std::mutex instances_mutex_;
  mutable std::map<Bindings, std::shared_ptr<const Instance>> instances_;
};

}  // namespace tilestitch
