#pragma once

#include <deque>

#include "frontends/onnx/model.h"
#include "serving/entry_point.h"

namespace tilestitch {

/// Imports an ONNX model again for the calls that its general graph does not serve, or for all of
/// them if it has none. Each such graph serves the later calls that are like its first.
class EntriesForCalls {
 public:
  EntriesForCalls(std::shared_ptr<const onnx::Model> model, const Settings& settings,
                  FrozenWeights& frozen)
      : model_(std::move(model)), settings_(settings), frozen_(frozen) {}

  std::shared_ptr<const EntryPoint> entry_for(const std::vector<Tensor>& arguments) const;

 private:
  struct Made {
    std::shared_ptr<const EntryPoint> entry;
    std::map<int, Tensor> pinned;

    bool serves(const std::vector<Tensor>& arguments) const;
  };

  std::shared_ptr<const onnx::Model> model_;
  const Settings& settings_;
  FrozenWeights& frozen_;
  mutable InterruptibleMutex mutex_;
  mutable std::deque<Made> made_;
};

}  // namespace tilestitch
