#pragma once

#include <span>
#include <string_view>

namespace tilestitch {

/// A header of this folder, built into the library so that no file is needed at run time.
struct EmbeddedHeader {
  std::string_view path;  ///< As generated source includes it. Both views end in a zero byte.
  std::string_view text;
};

std::span<const EmbeddedHeader> embedded_headers();

}  // namespace tilestitch
