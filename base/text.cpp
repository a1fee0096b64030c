#include "base/text.h"

#include <utf8.h>

#include <algorithm>

namespace tilestitch {
namespace {

/// The bytes of the first character, or 0 for a control code or what is not valid in UTF-8 or XML.
std::size_t visible_length(std::string_view text) {
  text = text.substr(0, 4);  // No character is longer.
  if (utf8::find_invalid(text.begin(), text.end()) == text.begin()) return 0;
  const char* end = text.data();
  const char32_t code = utf8::unchecked::next(end);
  const bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0);
  return is_control || code == 0xFFFE || code == 0xFFFF ? 0 : end - text.data();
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
