// How the simulator says that a rule was broken.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "device/numbers.h"

namespace simulator {

/// Thrown where the rule is checked, and reported where the call or the queued work began.
struct Violation {
  CUresult code;
  std::string text;
};

/// Prints the text and keeps it for tests to read.
void report(const std::string& text);
std::string& last_report();

std::string hex(u64 address);

template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  [[maybe_unused]] const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part> || std::is_enum_v<Part>) {
      text += std::to_string(i64(part));
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

/// The parts are copied, so that the values of a hot loop can stay in registers.
template <class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn, gnu::cold, gnu::noinline]] void fail(CUresult code, Parts... parts) {
  throw Violation{code, join(parts...)};
}

}  // namespace simulator
