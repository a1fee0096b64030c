#pragma once

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// The same bits as another dtype of their width. A NaN of 16 bits may lose its payload.
Value bit_cast(Value x, DType dtype);

}  // namespace tilestitch::ops
