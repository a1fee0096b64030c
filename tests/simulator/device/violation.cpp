#include "device/violation.h"

#include <array>
#include <cinttypes>
#include <cstdio>

namespace simulator {

std::string& last_report() {
  static auto& text = *new std::string;
  return text;
}

void report(const std::string& text) {
  std::fprintf(stderr, "GPU simulator: %s\n", text.c_str());
  last_report() = text;
}

std::string hex(u64 address) {
  std::array<char, 20> text{};
  std::snprintf(text.data(), text.size(), "0x%" PRIx64, address);
  return text.data();
}

}  // namespace simulator
