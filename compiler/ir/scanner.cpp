#include "compiler/ir/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/check.h"

namespace tilestitch::ir {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

template <class T, class... Base>
bool read_whole(std::string_view text, T& value, Base... base) {
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value, base...);
  return error == std::errc{} && end == last;
}

}  // namespace

Scanner::Scanner(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) {
    error_at(0, "the text is UTF-16, but must be UTF-8");
  }
}

std::size_t Scanner::mark() {
  position_ = std::min(text_.find_first_not_of(" \t\r", position_), text_.size());
  if (text_.substr(position_).starts_with('#')) {
    position_ = std::min(text_.find('\n', position_), text_.size());
  }
  return position_;
}

char Scanner::peek() {
  if (mark() == text_.size()) return '\0';
  if (text_[position_] == '\0') error("unexpected zero byte");
  return text_[position_];
}

bool Scanner::accept(char expected) {
  if (peek() != expected) return false;
  ++position_;
  return true;
}

void Scanner::expect(char expected) {
  if (!accept(expected)) error(fmt::format("expected '{}'", expected));
}

void Scanner::end_line() {
  if (peek() != '\n' && peek() != '\0') error("expected the end of the line");
  skip_empty_lines();
}

void Scanner::skip_empty_lines() {
  while (peek() == '\n') ++position_;
}

std::string_view Scanner::upcoming_word() {
  const std::string_view rest = text_.substr(mark());
  return {rest.begin(), std::ranges::find_if_not(rest, is_word_character)};
}

std::string_view Scanner::upcoming_number() {
  const std::string_view rest = text_.substr(mark());
  std::size_t length = 0;
  for (; length < rest.size(); ++length) {
    const char c = rest[length];
    const bool sign = (c == '-' || c == '+') && (length == 0 || rest[length - 1] == 'e');
    if (!sign && c != '.' && !is_word_character(c)) break;
  }
  return rest.substr(0, length);
}

bool Scanner::at_word() { return is_word_character(peek()) && (peek() < '0' || peek() > '9'); }

bool Scanner::at_integer() {
  const std::string_view text = upcoming_number();
  return text.find_first_of("0123456789") == (text.starts_with('-') ? 1 : 0);
}

bool Scanner::at_float() {
  const std::string_view text = upcoming_number();
  double value = 0;
  return text.find_first_not_of("-0123456789") != std::string_view::npos && read_whole(text, value);
}

std::string Scanner::word() {
  const std::string_view text = upcoming_word();
  if (text.empty()) error("expected a name");
  position_ += text.size();
  return std::string(text);
}

bool Scanner::accept_word(std::string_view expected) {
  if (upcoming_word() != expected) return false;
  position_ += expected.size();
  return true;
}

Number Scanner::number() {
  if (!at_float()) return integer();
  const std::string_view text = upcoming_number();
  double value = 0;
  read_whole(text, value);
  position_ += text.size();
  return value;
}

std::int64_t Scanner::integer() {
  const std::string_view text = upcoming_number();
  std::int64_t value = 0;
  if (!read_whole(text, value)) error("expected an integer that fits 64 bits");
  position_ += text.size();
  return value;
}

std::string Scanner::quoted() {
  const std::size_t start = mark();
  expect('"');
  std::string text;
  while (position_ < text_.size() && text_[position_] != '\n') {
    const char c = text_[position_++];
    if (c == '"') return text;
    unsigned char byte = c;
    if (c == '\\') {
      const std::string_view digits = text_.substr(position_, 2);
      if (digits.size() != 2 || !read_whole(digits, byte, 16)) error("expected two hex digits");
      position_ += 2;
    }
    text += static_cast<char>(byte);
  }
  error_at(start, "the string does not end");
}

void Scanner::error_at(std::size_t position, std::string_view cause) const {
  const std::string_view before = text_.substr(0, position);
  const auto starts_character = [](char c) { return (c & 0xC0) != 0x80; };
  fail("line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
       std::ranges::count_if(before.substr(before.rfind('\n') + 1), starts_character) + 1, cause);
}

}  // namespace tilestitch::ir
