#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/report.h"
#include "autotune/tuner.h"
#include "base/dump.h"

namespace tilestitch {

/// The kernels of one plan, until a call needs them. They are then tuned, compiled and reported.
class PendingKernels {
 public:
  /// Takes a place in the report for each kernel. `name` starts those of their files in the dump.
  PendingKernels(std::vector<fusion::PlannedKernel> kernels, autotune::Circumstances circumstances,
                 std::string name, Report& report);

  /// The position of a kernel in the report.
  int reported_at(int id) const { return first_in_report_ + id; }

  std::vector<ReadyKernel> compile(const std::string& label, const std::vector<int>& ids,
                                   const codegen::KernelStore& store, Dump& dump);

 private:
  codegen::CpuSource tuned_source(int id, const codegen::KernelStore& store);

  std::vector<fusion::PlannedKernel> kernels_;
  autotune::Circumstances circumstances_;
  std::string name_;
  Report& report_;
  int first_in_report_;
  std::optional<autotune::Tuner> tuner_;
};

}  // namespace tilestitch
