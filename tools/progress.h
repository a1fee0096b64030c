#pragma once

#include <string>

#include "base/stopwatch.h"

namespace tilestitch::tools {

/// Tells standard error how far some jobs are, and how long they still need. A terminal gets one
/// line that changes, and a log gets a new line now and then.
class Progress {
 public:
  explicit Progress(std::size_t jobs);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void start(const std::string& name);
  /// The part of the current job that is done.
  void advance(double part);
  /// The job had been done before, so it says nothing about how long others take.
  void discount() { ++discounted_; }

 private:
  void show(double part);

  std::size_t jobs_;
  bool is_terminal_;
  Stopwatch stopwatch_;
  std::string name_;
  std::size_t started_ = 0;
  std::size_t discounted_ = 0;
  double shown_at_ = 0;
};

}  // namespace tilestitch::tools
