#include "ptx/tokens.h"

#include <cctype>
#include <charconv>

namespace simulator {
namespace {

bool is_in_word(char c) {
  return std::isalnum(u8(c)) != 0 || c == '_' || c == '$' || c == '%' || c == '.';
}

/// The length of the token, comment or space that the text starts with.
size_t first_length(std::string_view text) {
  if (text.starts_with("//")) return text.find('\n');
  if (text.starts_with("/*")) return std::min(text.find("*/"), text.size()) + 2;
  if (text[0] == '"') return std::min(text.find('"', 1), text.size()) + 1;
  size_t length = 0;
  while (length < text.size()) {
    if (is_in_word(text[length])) {
      ++length;
    } else if (text.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  const std::string_view word = text.substr(0, length);
  return word == ".loc" || word == ".file" ? text.find('\n') : std::max<size_t>(length, 1);
}

}  // namespace

Tokens::Tokens(std::string_view text) {
  for (u32 line = 1; !text.empty();) {
    const std::string_view piece = text.substr(0, first_length(text));
    const bool is_line_information =
        piece.starts_with(".file") || (piece.starts_with(".loc") && !piece.starts_with(".local"));
    if (std::isspace(u8(piece[0])) == 0 && piece[0] != '/' && !is_line_information) {
      tokens_.push_back({piece, line});
    }
    line += std::count(piece.begin(), piece.end(), '\n');
    text.remove_prefix(piece.size());
  }
}

std::string_view Tokens::peek(size_t ahead) const {
  return position + ahead < tokens_.size() ? tokens_[position + ahead].text : "<end>";
}

bool Tokens::at_number() const { return peek() == "-" || std::isdigit(u8(peek()[0])) != 0; }

u32 Tokens::line() const { return position == 0 ? 1 : tokens_[position - 1].line; }

std::string_view Tokens::next() {
  if (at_end()) reject("the PTX ends too early");
  return tokens_[position++].text;
}

bool Tokens::accept(std::string_view token) {
  if (peek() != token) return false;
  ++position;
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) reject("expected '", token, "' but found '", peek(), "'");
}

u64 Tokens::number() {
  const bool is_negative = accept("-");
  std::string_view digits = next();
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool is_hex = digits.size() > 2 && digits[0] == '0' &&
                      std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos;
  if (is_hex) digits.remove_prefix(2);
  u64 value = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, value, is_hex ? 16 : 10).ptr != end) {
    reject("unknown form of number '", digits, "'");
  }
  return is_negative ? -value : value;
}

void Tokens::skip_past(std::string_view token) {
  while (next() != token) {
  }
}

void Tokens::skip_block() {
  for (int depth = 1; depth > 0;) {
    const std::string_view token = next();
    depth += int(token == "{") - int(token == "}");
  }
}

}  // namespace simulator
