#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

// Sizes, as people give them.
namespace tilestitch::tools {

/// The values of each symbol.
using SizeLists = std::map<std::string, Sizes>;

/// Numbers and ranges, parted by commas. "1..64" grows fourfold, and "8..32:8" by its step. Both
/// ends are included.
Sizes parse_sizes(std::string_view text);
/// From flags such as "batch=1,8".
SizeLists parse_dims(const std::vector<std::string>& flags);

/// Every combination of the values of the graph's symbols. It has only those that `dims` names.
std::vector<Bindings> combinations(const SizeLists& dims, const ir::Graph& graph);
/// The graph's typical sizes, with those that the flags give, which must be one each.
Bindings single_sizes(const std::vector<std::string>& flags, const ir::Graph& graph);

[[noreturn]] void refuse_unknown_size(const std::string& name, const Bindings& known);

}  // namespace tilestitch::tools
