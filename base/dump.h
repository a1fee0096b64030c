#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/stopwatch.h"

namespace tilestitch {

/// The debugging output of one compilation. It writes nothing unless it is given a root.
class Dump {
 public:
  /// Makes a fresh folder under `root`.
  explicit Dump(const std::string& root);

  bool enabled() const { return !folder_.empty(); }
  void write(const std::string& file, std::string_view text) const;

  /// Runs one stage, and records its time. `show` turns its result into text.
  template <class Run, class Show>
  auto stage(const std::string& file, const Run& run, const Show& show) {
    const Stopwatch stopwatch;
    auto result = run();
    const double seconds = stopwatch.seconds();
    if (enabled()) record(file, seconds, show(result));
    return result;
  }

 private:
  void record(const std::string& file, double seconds, std::string_view text);

  std::string folder_;
  int stages_ = 0;
  std::string times_;
};

}  // namespace tilestitch
