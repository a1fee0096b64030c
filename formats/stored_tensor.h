#pragma once

#include <optional>

#include "base/files.h"
#include "tilestitch/tensor.h"

namespace tilestitch::formats {

/// Nothing if a size is negative, or the product overflows.
std::optional<std::int64_t> bytes_for(const Sizes& shape, DType dtype);

/// A row-major view of the bytes, which must not be written to. Misaligned ones are copied.
Tensor tensor_over(const Bytes& bytes, DType dtype, const Sizes& shape);

/// Its elements in row-major order. They are copied only if they lie otherwise.
Bytes bytes_of_elements(const Tensor& tensor);

}  // namespace tilestitch::formats
