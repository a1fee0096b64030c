#include "base/dump.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "base/check.h"
#include "base/files.h"

namespace tilestitch {

Dump::Dump(const std::string& root) {
  static std::atomic<int> programs{0};
  if (root.empty()) return;
  folder_ = fmt::format("{}/{}-{}", root, getpid(), programs++);
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail("cannot make the dump folder '{}': {}", folder_, error.message());
}

void Dump::write(const std::string& file, std::string_view text) const {
  if (!enabled()) return;
  std::ofstream stream(folder_ + "/" + file);
  if (!(stream << text << std::flush))
    fail("cannot write the dump '{}/{}': {}", folder_, file, last_error());
}

void Dump::record(const std::string& file, double seconds, std::string_view text) {
  write(fmt::format("{:02}-{}", stages_++, file), text);
  times_ += fmt::format("{:9.3f} ms  {}\n", 1e3 * seconds, file.substr(0, file.find('.')));
  write("times.txt", times_);
}

}  // namespace tilestitch
