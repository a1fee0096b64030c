#include "distributed/named_placements.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/check.h"
#include "distributed/shards.h"
#include "serving/ports.h"
#include "serving/signature.h"

namespace tilestitch {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

Placements placements_named(const NamedPlacements& named, const std::string& name) {
  const auto found =
      std::ranges::find_if(named, [&](const auto& it) { return matches(it.first, name); });
  return found == named.end() ? Placements{} : found->second;
}

sharding::Request request_for(const ir::Graph& graph, const Sizes& mesh,
                              const Distribution& distribution) {
  const auto& [inputs, outputs, named, allow_partial] = distribution;
  const auto choose = [&distribution](const std::vector<Placements>& listed, std::size_t position,
                                      const std::string& name) {
    return position < listed.size() && !listed[position].empty()
               ? listed[position]
               : placements_named(distribution.named, name);
  };
  sharding::Request request{mesh, {}, {}, allow_partial};
  std::size_t arguments = 0;
  for (const ir::Value& input : graph.inputs()) {
    const Role role = role_of(input);
    const bool is_free = role != Role::seed && !input.node->has("size");
    const Placements placements =
        choose(inputs, role == Role::argument ? arguments++ : inputs.size(), name_of(input));
    request.inputs.push_back(or_replicated(is_free ? placements : Placements{}, mesh));
  }
  if (inputs.size() > arguments || outputs.size() > graph.outputs.size()) {
    fail("the program has {} input(s) and {} output(s), but there are placements for {} and {}",
         arguments, graph.outputs.size(), inputs.size(), outputs.size());
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    Placements placements = choose(outputs, i, output_name(graph, i));
    if (placements.empty()) placements = placements_named(named, numbered_output(i));
    request.outputs.push_back(placements.empty() ? std::nullopt : std::optional(placements));
  }
  return request;
}

void expect_each_matches(const NamedPlacements& named, const std::vector<std::string>& names) {
  for (const auto& it : named) {
    if (std::ranges::none_of(names,
                             [&](const std::string& name) { return matches(it.first, name); })) {
      fail("no tensor has a name that matches '{}'", it.first);
    }
  }
}

void expect_each_matches(const NamedPlacements& named, const std::vector<ir::Entry>& entries) {
  std::vector<std::string> names;
  for (const auto& [name, graph] : entries) {
    for (const ir::Value& input : graph.inputs()) names.push_back(name_of(input));
    for (std::size_t i = 0; i < graph.outputs.size(); ++i)
      names.insert(names.end(), {output_name(graph, i), numbered_output(i)});
  }
  expect_each_matches(named, names);
}

}  // namespace tilestitch
