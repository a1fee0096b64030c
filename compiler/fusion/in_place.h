#pragma once

#include "compiler/fusion/kernel_builder.h"

namespace tilestitch::fusion {

/// Whether the kernel that computes `value` may write it over `input`, which has the same strides:
/// it reads each element of the input only just before it writes that one. If so, it no longer
/// copies elements onto themselves, so a scatter costs only its updates.
bool write_in_place(BoundKernel& bound, ir::Value input, ir::Value value);

}  // namespace tilestitch::fusion
