#pragma once

#include <map>
#include <string>

#include "base/atomic_file.h"
#include "tilestitch/tensor.h"

namespace tilestitch::formats {

using NamedTensors = std::map<std::string, Tensor>;

/// The tensors lie in the file's mapping, and are read-only. Those of dtypes that Tilestitch lacks
/// are refused. Throws UserError with the path and the cause.
NamedTensors read_safetensors(const std::string& path);

void write_safetensors(AtomicFile& file, const NamedTensors& tensors);

}  // namespace tilestitch::formats
