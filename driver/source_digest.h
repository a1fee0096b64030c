#pragma once

#include <string_view>

namespace tilestitch {

/// A hash of the library's source files. Builds that agree in it make the same of every graph.
std::string_view source_digest();

}  // namespace tilestitch
