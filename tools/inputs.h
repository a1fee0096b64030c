#pragma once

#include "serving/entry_point.h"
#include "tools/outputs.h"

namespace tilestitch::tools {

/// The value of one --input. The name is empty unless it is "name=path".
NamedPath parse_input(const std::string& flag);

/// The arguments for a call: those in the files, and random ones for the rest. These get the sizes
/// that the files show, or else those of `dims`, or else the typical ones.
std::vector<Tensor> inputs_for(const EntryPoint& entry, const Words& files, const Words& dims);

/// The arguments for several calls. Once the files have given every input, the next call begins.
std::vector<std::vector<Tensor>> samples_for(const EntryPoint& entry, const Words& files);

}  // namespace tilestitch::tools
