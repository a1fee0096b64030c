#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// The newest. A text is written as the oldest version that has all of its primitives.
constexpr int kTextVersion = 3;

/// The text form, which parse_graph() reads back exactly. docs/graph.md has its grammar.
std::string to_string(const Graph& graph);

/// What a node computes: its operator, operands and attributes, and the types of its results.
std::string definition_of(const Node& node);

/// The shortest text that reads back as the same double, and never as an integer.
std::string float_text(double value);

/// A malformed text throws UserError with the line, the column and the cause.
Graph parse_graph(std::string_view text);

/// One way into a saved program.
struct Entry {
  std::string name;
  Graph graph;
};

/// What an entry is called if the text gives it no name.
constexpr const char* kMainEntry = "main";

std::string print_entries(const std::vector<Entry>& entries);
std::vector<Entry> parse_entries(std::string_view text);

/// A graph without what differs between two runs of one program, or two copies of its source.
struct Outline {
  /// It has no typical sizes, and a number in place of each origin.
  std::string text;
  std::vector<Origin> origins;
};

Outline outline_of(const Graph& graph);

}  // namespace tilestitch::ir
