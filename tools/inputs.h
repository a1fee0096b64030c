#pragma once

#include "api/saved/entry_point.h"
#include "tools/commands.h"

namespace tilestitch::tools {

/// The arguments for a call: those in the files, and random ones for the rest. These get the sizes
/// that the files show, or else those of `dims`, or else the typical ones.
std::vector<Tensor> inputs_for(const EntryPoint& entry, const Words& files, const Words& dims);

}  // namespace tilestitch::tools
