#pragma once

#include <vector>

#include "codegen/problem.h"
#include "runtime/launch.h"

namespace tilestitch::autotune {

using codegen::Problem;

/// Runs variants of one kernel on buffers of its own, filled with noise. It never sees a user's.
class TestBench {
 public:
  /// What `trusted` computes is what every other variant must compute.
  TestBench(const Problem& problem, const ReadyKernel& trusted);

  /// The memory that a bench for this problem would take, before any copies of cold inputs.
  static std::int64_t bytes_needed(const Problem& problem);
  /// The most that those copies take.
  static constexpr std::int64_t kMostColdBytes = 128 << 20;

  bool gives_right_answer(const ReadyKernel& variant);

  /// The seconds for one launch of each. Every turn is timed against those of the first variant
  /// just before and after it, so that a noisy neighbour cancels out. Each variant gets about
  /// `budget` seconds, and clear losers less.
  std::vector<double> race(const std::vector<ReadyKernel>& variants, double budget);

 private:
  /// Seconds per launch.
  double run(Team& team, const ReadyKernel& variant, int launches);
  void compute(const ReadyKernel& variant);

  const Problem& problem_;
  /// Several equal copies of a buffer take turns if it should come from memory, not from a cache.
  std::vector<std::vector<Tensor>> buffers_;
  std::vector<std::size_t> outputs_;
  std::vector<Tensor> expected_;
  std::size_t turn_ = 0;
};

}  // namespace tilestitch::autotune
