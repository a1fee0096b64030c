#pragma once

#include <string>

namespace tilestitch {
/// @addtogroup tracing
/// @{

/// The call in a user's program that a node came from.
struct Origin {
  std::string op;        ///< The outermost operator that it is a part of, such as "softmax".
  std::string name;      ///< Tells the calls in one graph apart: "softmax_2".
  std::string scope;     ///< The named scopes around the call, joined by dots.
  std::string location;  ///< The place of the call, as "file:line".

  /// Compares all fields.
  bool operator==(const Origin&) const = default;
};

/// The origin as text, such as "softmax_2 in encoder.layer.0 at model.py:31".
std::string to_string(const Origin& origin);

/// @}
}  // namespace tilestitch
