#include "tools/progress.h"

#include <unistd.h>

#include "base/text.h"

namespace tilestitch::tools {
namespace {

constexpr const char* kClearLine = "\r\033[K";

std::string time_text(double seconds) {
  return seconds < 90 ? fmt::format("{:.0f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

}  // namespace

Progress::Progress(std::size_t jobs) : jobs_(jobs), is_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (is_terminal_) std::fputs(kClearLine, stderr);
}

void Progress::start(const std::string& name) {
  name_ = name;
  ++started_;
  show(0);
}

void Progress::advance(double part) {
  if (stopwatch_.seconds() - shown_at_ > (is_terminal_ ? 0.2 : 5)) show(part);
}

void Progress::show(double part) {
  shown_at_ = stopwatch_.seconds();
  const double done = static_cast<double>(started_ - 1) + part;
  const double worked = done - static_cast<double>(discounted_);
  const double left = static_cast<double>(jobs_) - done;
  const std::string line = fmt::format(
      "[{}/{}] {:.0f}%{}: {}", started_, jobs_, 100 * done / static_cast<double>(jobs_),
      worked > 0 ? fmt::format(", about {} left", time_text(shown_at_ / worked * left)) : "",
      name_);
  std::fputs((is_terminal_ ? fmt::format("{}{:.79}", kClearLine, line) : line + '\n').c_str(),
             stderr);
}

}  // namespace tilestitch::tools
