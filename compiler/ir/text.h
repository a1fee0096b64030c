#pragma once

#include <string>
#include <string_view>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

constexpr int kTextVersion = 1;

/// The text form, which parse_graph() reads back exactly. docs/graph.md has its grammar.
std::string to_string(const Graph& graph);

/// What a node computes: its operator, operands and attributes, and the types of its results.
std::string definition_of(const Node& node);

/// The shortest text that reads back as the same double, and never as an integer.
std::string float_text(double value);

/// A malformed text throws UserError with the line, the column and the cause.
Graph parse_graph(std::string_view text);

}  // namespace tilestitch::ir
