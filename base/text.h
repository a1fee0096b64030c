#pragma once

#include <fmt/format.h>

#include <concepts>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tilestitch {

namespace printable {

/// Ties with fmt's own to_string templates, so that only a plain overload can win.
template <class T>
void to_string(const T&) = delete;

/// A type of ours that has a to_string, and so can be a format argument.
template <class T>
concept Printable = requires(const T& value) {
  { to_string(value) } -> std::same_as<std::string>;
};

}  // namespace printable

template <class Range, class Show = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Show show = {}) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", before, std::invoke(show, item));
    before = separator;
  }
  return text;
}

/// The parts between the separators, empty ones too.
std::vector<std::string_view> split(std::string_view text, char separator);
/// Without the blanks at its ends.
std::string_view trimmed(std::string_view text);

/// The first `most` characters. Bytes that cannot be shown are spelled as in a graph's text.
std::string visible(std::string_view text, std::size_t most = std::string_view::npos);
std::string visible_lines(std::string_view text);

/// "[2, 3]"
template <class T>
std::string bracketed(const std::vector<T>& items) {
  return "[" + join(items) + "]";
}

}  // namespace tilestitch

template <tilestitch::printable::Printable T>
struct fmt::formatter<T, char> : fmt::formatter<fmt::string_view> {
  template <class Context>
  auto format(const T& value, Context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};
