#pragma once

#include <string_view>
#include <utility>

#include "base/text.h"
#include "tilestitch/error.h"

namespace tilestitch {

/// Reports the caller's mistake.
template <class Exception = UserError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Exception(visible_lines(fmt::format(message, std::forward<Args>(args)...)));
}

/// Reports a fault of ours.
[[noreturn]] void internal_error(std::string_view what,
                                 const char* function = __builtin_FUNCTION());

/// An invariant that no input may break. It stays on in release builds.
inline void ensure(bool holds, std::string_view what, const char* function = __builtin_FUNCTION()) {
  if (!holds) internal_error(what, function);
}

}  // namespace tilestitch
