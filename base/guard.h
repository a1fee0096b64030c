#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/sym.h"

namespace tilestitch {

/// A condition on symbolic sizes: how `difference` compares with zero.
struct Guard {
  enum class Relation : std::uint8_t { equal, not_equal, at_most };

  Sym difference;
  Relation relation = Relation::equal;

  static Guard equal(const Sym& a, const Sym& b) { return {a - b, Relation::equal}; }
  static Guard at_most(const Sym& a, const Sym& b) { return {a - b, Relation::at_most}; }

  Guard negated() const;
  bool holds(const Bindings& symbols) const;
  /// The outcome, if it is the same for all values of the symbols.
  std::optional<bool> proven() const;

  bool operator==(const Guard&) const = default;
};

/// "s0 <= 19"
std::string to_string(const Guard& guard);

}  // namespace tilestitch
