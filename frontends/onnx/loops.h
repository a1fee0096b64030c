#pragma once

#include <functional>

#include "frontends/onnx/builder.h"

// Branches and loops, whose bodies may read any value around them through Builder::adopt().
namespace tilestitch::onnx {

using Branch = std::function<std::vector<Value>(Builder& body)>;

/// The results of the branches may differ in their sizes, but not in their ranks.
std::vector<Value> choose_branch(Builder& builder, Value condition, const Branch& chosen,
                                 const Branch& otherwise);

/// What one iteration gives.
struct Iteration {
  std::vector<Value> carried;        ///< For the next, in the same types.
  std::vector<Value> stacked{};      ///< Its rows of the results.
  std::optional<Value> continues{};  ///< Without it, the loop always does.
};

/// `number` is an i64 of rank 0, and counts from 0.
using LoopBody =
    std::function<Iteration(Builder& body, Value number, const std::vector<Value>& carried)>;

/// Runs the body at most `most` times, which is an i64 of rank 0. It returns the last values that
/// were carried, and those that were stacked with an axis in front.
Iteration repeat(Builder& builder, Value most, const std::vector<Value>& carried,
                 const LoopBody& body);

}  // namespace tilestitch::onnx
