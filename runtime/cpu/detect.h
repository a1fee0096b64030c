#pragma once

#include <string>
#include <string_view>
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

/// A field of the first CPU in /proc/cpuinfo. It is empty if there is no such field.
std::string cpuinfo_field(std::string_view name);

}  // namespace tilestitch
