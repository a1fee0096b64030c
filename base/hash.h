#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace tilestitch {

/// A 128-bit hash that is the same in every process. It guards against accidents, not attackers.
struct Digest {
  std::array<std::uint8_t, 16> bytes{};

  auto operator<=>(const Digest&) const = default;
};

/// Hashes the parts and their boundaries, so {"ab", "c"} differs from {"a", "bc"}.
Digest digest(std::initializer_list<std::string_view> parts);

/// 32 hexadecimal digits.
std::string to_string(const Digest& digest);
std::optional<Digest> parse_digest(std::string_view digits);

}  // namespace tilestitch
