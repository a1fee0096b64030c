#pragma once

#include <optional>

#include "tilestitch/tensor.h"

namespace tilestitch::quantization {

/// The sum of xᵀx over the rows x that a layer has multiplied, after their rotation.
struct Hessian {
  Tensor sums;
  std::int64_t rows = 0;
};

/// Makes groups of nibbles of what ops::before_rounding() gives. As in GPTQ, the weights that are
/// still to be rounded make up for the errors of the others, as far as they can on such rows. It
/// gives nothing if the rows were all zeros, or not finite.
std::optional<Tensor> round_with_feedback(const Tensor& numbers, const Hessian& hessian,
                                          int threads);

}  // namespace tilestitch::quantization
