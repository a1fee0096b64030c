#pragma once

#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen::cpu {

/// A local buffer too long for the first cache would push the row's input and output out of the
/// second. So it moves into the row of the output that will replace it, as softmax's exponentials
/// do. This is for vectors that run along a row.
fusion::Kernel with_locals_in_outputs(fusion::Kernel kernel);

}  // namespace tilestitch::codegen::cpu
