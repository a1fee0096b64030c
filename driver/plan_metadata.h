#pragma once

#include <string>

#include "base/sym.h"
#include "runtime/target.h"
#include "tilestitch/options.h"

namespace tilestitch {

/// What a graph was compiled for. Only the target decides whether the result can run.
struct PlanMetadata {
  Target target;
  std::string cpu;  ///< The model that did the tuning.
  int threads = 1;
  Tune level = Tune::off;
  Bindings sizes;
  /// Made by `tilestitch warm`, and so meant for other machines too.
  bool is_warmed = false;
  /// Whether a kernel calls cuBLASLt, without which it cannot run either.
  bool needs_library = false;
};

/// "x86-64-v3, tune quick, 2 thread(s), batch=8, warmed"
std::string to_string(const PlanMetadata& metadata);
/// "batch=8 length=64"
std::string sizes_text(const Bindings& sizes);

/// In doublings, summed over the symbols that both have.
double distance_between(const Bindings& a, const Bindings& b);

}  // namespace tilestitch
