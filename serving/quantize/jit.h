#pragma once

#include "serving/entry_point.h"

namespace tilestitch::quantization {

/// A graph as it would be saved, and its weights by name.
struct Draft {
  ir::Graph graph{};
  formats::NamedTensors weights{};
};

ir::Value add_argument(ir::Graph& graph, const ir::Type& type);

/// Runs a draft just as it would run once saved and loaded.
class Runner {
 public:
  Runner(const Draft& draft, const Settings& settings);

  std::vector<Tensor> operator()(const std::vector<Tensor>& arguments,
                                 const State& state = {}) const {
    return entry_.run(arguments, state, {});
  }

 private:
  FrozenWeights frozen_;
  EntryPoint entry_;
};

/// Runs small graphs without weights, and compiles equal ones once.
class Jit {
 public:
  explicit Jit(Settings settings) : settings_(std::move(settings)) {}

  const Settings& settings() const { return settings_; }
  std::vector<Tensor> run(const Draft& draft, const std::vector<Tensor>& arguments);

 private:
  Settings settings_;
  std::map<std::string, Runner> runners_;
};

}  // namespace tilestitch::quantization
