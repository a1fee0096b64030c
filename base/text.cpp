#include "base/text.h"

#include <algorithm>
#include <array>
#include <bit>

namespace tilestitch {
namespace {

/// The bytes of the first character, or 0 for a control code or what is not valid in UTF-8 or XML.
constexpr std::size_t visible_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= ' ' && lead != 0x7F ? 1 : 0;
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > std::min<std::size_t>(text.size(), 4)) return 0;
  int code = lead & (0x7F >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xC0) != 0x80) return 0;
    code = (code << 6) | (c & 0x3F);
  }
  constexpr std::array kLowest{0xA0, 0x800, 0x10000};
  const bool is_reserved = (code >= 0xD800 && code < 0xE000) || code == 0xFFFE || code == 0xFFFF;
  return code >= kLowest.at(length - 2) && code <= 0x10FFFF && !is_reserved ? length : 0;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

std::string visible(std::string_view text, std::size_t most) {
  std::string shown;
  for (; !text.empty() && most > 0; --most) {
    const std::size_t length = visible_length(text);
    shown += length > 0 ? std::string(text.substr(0, length))
                        : fmt::format("\\{:02x}", static_cast<unsigned char>(text.front()));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

std::string visible_lines(std::string_view text) {
  return join(split(text, '\n'), "\n", [](std::string_view line) { return visible(line); });
}

}  // namespace tilestitch
