#pragma once

#include <optional>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// A matrix of weights as `codes * scale + offset`, with a scale and an offset for each
/// ir::nibbles::kGroup weights of a column.
struct ScaledCodes {
  Value codes;            ///< In i32, as [depth, columns].
  std::int64_t bits = 8;  ///< 4 or 8. The codes are signed.
  Value scales;           ///< In f32, as [groups, columns], like the offsets.
  Value offsets;
};

/// For weights that a model computes from its bytes or their halves. If it rounds them to 16 bits
/// on the way, they qualify only where `may_round_otherwise`.
std::optional<ScaledCodes> as_scaled_codes(Value weights, bool may_round_otherwise);

}  // namespace tilestitch::ops
