#pragma once

#include "compiler/fusion/lower.h"

namespace tilestitch::fusion {

/// Makes one kernel of several that differ only in constants, as the steps of an unrolled loop do.
/// The launches then pass those constants.
Lowered share_kernels(Lowered lowered);

}  // namespace tilestitch::fusion
