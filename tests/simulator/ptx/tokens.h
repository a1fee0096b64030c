// PTX as words and punctuation.
#pragma once

#include <string_view>
#include <vector>

#include "device/violation.h"

namespace simulator {

template <class... Parts>
[[noreturn]] void reject(Parts... parts) {
  fail(CUDA_ERROR_INVALID_PTX, parts...);
}

class Tokens {
 public:
  /// Leaves out comments and the directives that only carry line information.
  explicit Tokens(std::string_view text);

  bool at_end() const { return position >= tokens_.size(); }
  std::string_view peek(size_t ahead = 0) const;
  bool at_number() const;
  /// The line of the token last taken.
  u32 line() const;

  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// An integer, or the bits of a float in hexadecimal, with any minus sign.
  u64 number();
  void skip_past(std::string_view token);
  /// Skips what is left of a block whose opening brace has been taken.
  void skip_block();

  size_t position = 0;

 private:
  struct Token {
    std::string_view text;
    u32 line;
  };
  std::vector<Token> tokens_;
};

}  // namespace simulator
