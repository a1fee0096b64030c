#pragma once

#include <utility>
#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// Builds a while_loop that runs a given number of times. Its body is whatever is computed from
/// position() and from what read() gives.
class CountedLoop {
 public:
  CountedLoop(Graph& outer, Sym count, bool is_reversed);

  /// An i64 of rank 0, which counts from 0, or down to it.
  Value position() const { return body_.inputs().front(); }
  /// What the body sees of a value around the loop.
  Value read(Value outer);
  /// From the second iteration on, `current`, which read() gave, is the last one's `next`.
  void carry(Value current, Value next) { carried_.emplace_back(current, next); }
  /// Collects each iteration's `row` at its position, along a new first axis.
  void stack(Value row);
  /// Adds the loop. Returns what it has carried and stacked, in the order of those calls.
  std::vector<Value> run();

 private:
  Graph& outer_;
  Sym count_;
  bool is_reversed_;
  Graph body_;
  std::vector<Value> operands_;  ///< For each of the body's inputs.
  std::vector<std::pair<Value, Value>> carried_;
};

}  // namespace tilestitch::ops
