#pragma once

#include "compiler/fusion/kernel_builder.h"

namespace tilestitch::fusion {

/// Drops what is unused, makes the loops as long and as contiguous as they can be, and renames
/// everything by position, so that kernels that do the same have the same text. No name that a
/// user chose survives it.
void normalize(BoundKernel& bound, const Bindings& typical_sizes);

}  // namespace tilestitch::fusion
