#pragma once

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// The discrete Fourier transform along `axis`, which is not scaled. The first axis of x and of the
/// result has the parts of a number: one for a real number, and two for a complex one. Samples that
/// x lacks count as zeros.
///
/// One-sided, a transform gives only the bins up to half the length, and its inverse takes only
/// those and gives real numbers.
Value fourier_transform(Value x, std::int64_t axis, const Sym& length, bool is_inverse,
                        bool is_one_sided);

}  // namespace tilestitch::ops
