#pragma once

#include <functional>

#include "compiler/ir/graph.h"

// A symbolic trace starts with an independent symbol for each size. An operator may need two sizes
// to be equal, as a sum does. One symbol is then tied to the other, which replaces it throughout.
// A symbol is pinned if it is tied to its value in the example.
namespace tilestitch::detail {

using Fits = std::function<bool(const Sym::Replacements&)>;

/// Every symbol in `sizes` that the caller gives, replaced by its example value.
Sym::Replacements pin_all(const Shape& sizes, const ir::Graph& graph);

/// Finds the ties that an operator needs. `fits` says whether it accepts a set of them, and must
/// accept all symbols pinned. The search starts there and unpins as many as it can: alone, in
/// groups that stay equal, or as an expression of the others.
Sym::Replacements find_ties(const Shape& sizes, const ir::Graph& graph, const Fits& fits);

}  // namespace tilestitch::detail
