#pragma once

#include <string>
#include <vector>

namespace tilestitch {

/// A CPU, in LLVM's words.
struct Cpu {
  std::string architecture;
  std::string name;
  std::vector<std::string> features;  ///< Sorted.
};

/// The one that this process runs on.
Cpu detect_cpu();

}  // namespace tilestitch
