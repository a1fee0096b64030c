#pragma once

#include <string>
#include <vector>

#include "compiler/passes/padding/skip_padding.h"
#include "compiler/passes/partition.h"
#include "compiler/spmd/traffic.h"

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
  std::vector<sharding::Message> collectives;
  ir::PaddingNote padding;
};

std::string to_string(const Report& report);

}  // namespace tilestitch
