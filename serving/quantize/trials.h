#pragma once

#include "serving/quantize/quantize.h"
#include "serving/quantize/stored.h"

namespace tilestitch::quantization {

/// A number for each layer that the samples reach.
using ByLayer = std::map<int, double>;

/// Runs one entry point on the samples. It compiles the whole graph once for each question.
class Trials {
 public:
  /// Throws UserError if a sample does not fit.
  Trials(const Model& model, const Request& request, Jit& jit);

  /// Of the worst result, over all samples.
  double error_of(const Mix& mix) const;

  /// Every layer in int4, rounded for the activations that it meets.
  Mix rounded_to_int4() const;

  struct Blame {
    ByLayer own;      ///< The relative error of the layer's own result.
    ByLayer results;  ///< That of the program's results, if no other layer were quantised.
  };
  /// On the first sample. `results` takes many runs, so it stays empty unless it is asked for.
  Blame blame(const Mix& mix, bool in_results) const;

  /// What each layer takes by itself, at the first sample's sizes.
  ByLayer seconds(const Mix& mix) const;

 private:
  /// Each call has a state and arguments of its own to update. `front` goes before the sample.
  std::vector<Tensor> call(const Runner& runner, const Sample& sample,
                           std::vector<Tensor> front = {}) const;
  /// Sizes that depend on data get their typical values.
  Bindings sizes_of(const Sample& sample) const;
  std::map<int, Hessian> hessians_of(const std::set<int>& layers) const;

  const Model& model_;
  const ir::Graph& graph_;
  const std::vector<Sample>& samples_;
  Jit& jit_;
  std::vector<Use> uses_;
  std::vector<std::vector<Tensor>> expected_;  ///< By sample.
};

}  // namespace tilestitch::quantization
