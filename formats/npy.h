#pragma once

#include <string>

#include "tilestitch/tensor.h"

// NumPy's files of one array.
namespace tilestitch::formats {

/// Throws UserError with the path and the cause.
Tensor read_npy(const std::string& path);

void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace tilestitch::formats
