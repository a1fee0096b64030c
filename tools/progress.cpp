#include "tools/progress.h"

#include "base/text.h"

namespace tilestitch::tools {
namespace {

std::string time_text(double seconds) {
  return seconds < 90 ? fmt::format("{:.0f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

}  // namespace

void Progress::start(const std::string& name) {
  name_ = name;
  ++started_;
  show(0);
}

void Progress::advance(double part) {
  if (activity_.is_watched() || stopwatch_.seconds() - shown_at_ > 5) show(part);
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
  if (activity_.is_watched()) {
    activity_.say(line);
  } else {
    std::fputs((line + '\n').c_str(), stderr);
  }
}

}  // namespace tilestitch::tools
