#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/target.h"

namespace tilestitch::ir {

/// What became of the option `skip_padding`, for people. It is empty if that is off.
struct PaddingNote {
  std::string text;
  std::vector<Origin> culprits{};
};

std::string to_string(const PaddingNote& note);

struct Unpadded {
  Graph graph;
  PaddingNote note;
};

/// Has each encoder compute on its tokens side by side, without the positions that its masks hide.
/// Results there become zero. If a hidden position could matter anywhere, nothing changes. It
/// follows find_attention().
Unpadded skip_padding(const Graph& graph, const Target& target);

}  // namespace tilestitch::ir
