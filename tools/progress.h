#pragma once

#include <string>

#include "base/progress.h"
#include "base/stopwatch.h"

namespace tilestitch::tools {

/// Estimates how long some jobs still need. That goes into the progress line, or without one into a
/// new line now and then, since a log of hours should show that the work goes on.
class Progress {
 public:
  explicit Progress(std::size_t jobs) : jobs_(jobs) {}

  void start(const std::string& name);
  /// The part of the current job that is done.
  void advance(double part);
  /// The job had been done before, so it says nothing about how long others take.
  void discount() { ++discounted_; }

 private:
  void show(double part);

  std::size_t jobs_;
  Activity activity_{"warming"};
  Stopwatch stopwatch_;
  std::string name_;
  std::size_t started_ = 0;
  std::size_t discounted_ = 0;
  double shown_at_ = 0;
};

}  // namespace tilestitch::tools
