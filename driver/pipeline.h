#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/dump.h"
#include "compiler/fusion/lower.h"
#include "compiler/passes/passes.h"
#include "driver/source_module.h"
#include "runtime/target.h"

namespace tilestitch {

/// Gets the text of a subgraph, and returns a label for it.
using Dumper = std::function<std::string(const std::string&)>;

/// A graph after every stage that needs no measuring.
struct Planned {
  struct Kernels {
    std::vector<fusion::PlannedKernel> all;
    std::int64_t input_bytes = 0;
  };

  SourceModule module;           ///< None of its kernels is chosen.
  std::vector<Kernels> kernels;  ///< By part.
};

/// It warns if the target or the graph does not allow the precision that the settings ask for.
ir::PassOptions pass_options_for(const ir::Graph& graph, const Settings& settings,
                                 const Target& target);

/// Runs the passes in order.
Planned run_pipeline(const ir::Graph& graph, const ir::PassOptions& options, const Target& target,
                     Dump& dump, const Dumper& dumper);

}  // namespace tilestitch
