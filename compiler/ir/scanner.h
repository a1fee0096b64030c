#pragma once

#include <string>
#include <string_view>

#include "base/limits.h"
#include "base/number.h"

namespace tilestitch::ir {

/// Reads the tokens of the text form. It skips blanks and # comments, but not line ends.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// The next character: '\n' at the end of a line, and '\0' at the end of the text.
  char peek();
  bool accept(char expected);
  void expect(char expected);
  /// Moves past the end of this line, and any empty ones after it.
  void end_line();
  void skip_empty_lines();

  bool at_word();
  bool at_integer();
  bool at_float();
  std::string word();
  bool accept_word(std::string_view expected);
  Number number();
  std::int64_t integer();
  std::string quoted();

  void expect_within(const limits::Limit& limit, std::int64_t count) {
    if (count > limit.most) error(limit.refusal());
  }

  /// Where the next token starts, for a later error_at().
  std::size_t mark();
  [[noreturn]] void error(std::string_view cause) { error_at(mark(), cause); }
  [[noreturn]] void error_at(std::size_t position, std::string_view cause) const;

 private:
  std::string_view upcoming_word();
  std::string_view upcoming_number();

  std::string_view text_;
  std::size_t position_ = 0;
};

}  // namespace tilestitch::ir
