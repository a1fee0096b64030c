#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// Orders the nodes so that they form as few subgraphs as data flow allows, with the steps between
/// them and in their old order. Fusion then works within each subgraph.
Graph partition(const Graph& graph);

/// The nodes from one step of a partitioned graph up to the next, inputs aside.
struct Subgraph {
  std::vector<const Node*> nodes;
  /// The calls in the user's program that end here.
  std::vector<Origin> operators;
};

/// One for each step, and one after the last. Many are empty.
std::vector<Subgraph> subgraphs_of(const Graph& partitioned);

/// The subgraph by itself. Its inputs are the outside values that it uses, in the order of first
/// use, and its outputs the values that are used outside.
Graph extract(const Graph& partitioned, const Subgraph& subgraph);

/// For each name of an operator that the host must run, the reason.
using Refusals = std::map<std::string, std::string>;

constexpr const char* kRefusedByUser = "lower_operator refused it";

/// The operators of the subgraphs that `accepts` refuses, or that have fewer than `min_ops`.
/// Leaving them to the host can split other subgraphs, so callers ask again until there are none.
Refusals refuse_subgraphs(const Graph& graph, int min_ops,
                          const std::function<bool(const std::vector<Origin>&)>& accepts);

/// An operator that the host runs, and why.
struct Break {
  std::string op;
  std::string reason;
  Origin origin;
};

/// Those in bodies too.
std::vector<Break> breaks_of(const Graph& graph);

std::string to_string(const Break& it);

}  // namespace tilestitch::ir
