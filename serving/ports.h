#pragma once

#include <algorithm>

#include "base/check.h"
#include "base/text.h"
#include "compiler/ir/graph.h"
#include "tilestitch/program.h"

namespace tilestitch {

/// "output_0" and so on. Any result goes by this name too.
std::string numbered_output(std::size_t position);
/// What the model calls a result, or else its numbered name.
std::string output_name(const ir::Graph& graph, std::size_t position);

std::vector<Port> input_ports(const ir::Graph& graph);
std::vector<Port> output_ports(const ir::Graph& graph);

/// Completes the arguments that are given by position with those that are given by name.
template <class Argument>
std::vector<Argument> in_order(const std::vector<std::string>& names, std::vector<Argument> given,
                               const std::map<std::string, Argument>& named) {
  for (const auto& [name, argument] : named) {
    const auto position = std::ranges::find(names, name) - names.begin();
    if (position == std::ssize(names))
      fail("there is no input '{}'; the inputs are: {}", name, join(names));
    if (position < std::ssize(given))
      fail("the input '{}' is given twice; the inputs are: {}", name, join(names));
  }
  while (given.size() < names.size()) {
    const std::string& name = names[given.size()];
    if (!named.contains(name))
      fail("the input '{}' is missing; the inputs are: {}", name, join(names));
    given.push_back(named.at(name));
  }
  return given;
}

std::vector<std::string> names_of(const std::vector<Port>& ports);

/// Calls a program, sharded or not, with its arguments and its results by name.
template <class Callee, class Argument, class Held>
auto run_by_name(const Callee& program, const std::map<std::string, Argument>& inputs,
                 const Held& state) {
  const auto results = program.run(in_order(names_of(program.inputs()), {}, inputs), state);
  std::map<std::string, typename decltype(results)::value_type> named;
  for (auto result = results.begin(); const Port& port : program.outputs())
    named.emplace(port.name, *result++);
  return named;
}

}  // namespace tilestitch
