#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace tilestitch {

Digest digest(std::initializer_list<std::string_view> parts) {
  XXH3_state_t state;
  XXH3_128bits_reset(&state);
  for (const std::string_view part : parts) {
    const std::uint64_t length = part.size();
    XXH3_128bits_update(&state, &length, sizeof length);
    XXH3_128bits_update(&state, part.data(), part.size());
  }
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(&state));
  Digest result;
  std::ranges::copy(canonical.digest, result.bytes.begin());
  return result;
}

std::string to_string(const Digest& digest) {
  return join(digest.bytes, "", [](std::uint8_t byte) { return fmt::format("{:02x}", byte); });
}

std::optional<Digest> parse_digest(std::string_view digits) {
  Digest result;
  if (digits.size() != 2 * result.bytes.size()) return std::nullopt;
  for (std::size_t i = 0; i < result.bytes.size(); ++i) {
    std::from_chars(&digits[2 * i], &digits[2 * i] + 2, result.bytes.at(i), 16);
  }
  return to_string(result) == digits ? std::optional(result) : std::nullopt;
}

}  // namespace tilestitch
