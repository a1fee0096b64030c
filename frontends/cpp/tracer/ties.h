#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace tilestitch::detail {

using Fits = std::function<bool(const Sym::Replacements&)>;

/// Every symbol in `sizes` that the caller gives, replaced by its example value.
Sym::Replacements pin_all(const Shape& sizes, const ir::Graph& graph);

/// Finds what an operator forces on symbols that started out independent. It `fits` with all of
/// them pinned, and this lets go of as many as it can: alone, in groups that must stay equal, or
/// as an expression of the others.
Sym::Replacements find_ties(const Shape& sizes, const ir::Graph& graph, const Fits& fits);

}  // namespace tilestitch::detail
