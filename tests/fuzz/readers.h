#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tilestitch::test {

/// One kind of file that the project reads.
struct Reader {
  std::string_view name;
  /// Returns whether the bytes are accepted. Anything that it throws is a fault.
  bool (*accepts)(std::string_view bytes);
  /// Valid files, to start from.
  std::vector<std::string> (*examples)();
};

std::vector<Reader> readers();

}  // namespace tilestitch::test
