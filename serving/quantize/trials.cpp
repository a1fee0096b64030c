#include "serving/quantize/trials.h"

#include "compiler/ir/rewriter.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"
#include "serving/program_file.h"
#include "serving/quantize/comparison.h"

namespace tilestitch::quantization {

Trials::Trials(const Model& model, const Request& request, Jit& jit)
    : model_(model),
      graph_(choose_entry(model.entries, request.entry, &ir::Entry::name).graph),
      samples_(request.samples),
      jit_(jit),
      uses_(model.uses_in(graph_)) {
  const Runner original({ir::with_typical(graph_, {}), model.weights}, jit.settings());
  for (const Sample& sample : samples_) {
    try {
      expected_.push_back(call(original, sample));
    } catch (const UserError& error) {
      fail("sample {}: {}", expected_.size() + 1, error.what());
    }
  }
}

double Trials::error_of(const Mix& mix) const {
  const Runner runner(with_mix(model_, graph_, mix), jit_.settings());
  Comparison comparison(jit_);
  for (std::size_t i = 0; i < samples_.size(); ++i)
    comparison.add(call(runner, samples_[i]), expected_[i]);
  return comparison.error();
}

Mix Trials::rounded_to_int4() const {
  // A large model's Hessians take as much memory as its weights, so they are made in turns.
  constexpr std::int64_t kMostElements = 1 << 28;
  Mix mix;
  while (mix.size() < model_.layers.size()) {
    std::set<int> turn;
    int end = std::ssize(mix);
    for (std::int64_t held = 0; end < std::ssize(model_.layers) && held < kMostElements; ++end) {
      const Layer& layer = model_.layers[end];
      // A lookup needs each weight near its own value, and each expert sees rows of its own.
      if (layer.is_table || layer.matrices > 1 ||
          precision_for(layer, Precision::int4) != Precision::int4)
        continue;
      turn.insert(end);
      const std::int64_t depth = layer.weights.numel() / layer.arrangement.rows[0].constant();
      held += depth * depth;
    }
    const std::map<int, Hessian> hessians = hessians_of(turn);
    for (int layer = std::ssize(mix); layer < end; ++layer) {
      mix.push_back(store(model_.layers[layer], Precision::int4, jit_,
                          hessians.contains(layer) ? &hessians.at(layer) : nullptr));
    }
  }
  return mix;
}

std::map<int, Hessian> Trials::hessians_of(const std::set<int>& layers) const {
  ir::Rewriter rewriter(graph_);
  for (const auto& node : graph_.nodes()) rewriter.clone(*node);
  std::vector<std::pair<int, Sym>> counts;  // For each output, its layer and its rows.
  std::vector<Value> outputs;
  for (const Use& use : uses_) {
    if (!use.fits || !layers.contains(use.layer)) continue;
    const Value rows = rows_multiplied(use, rewriter[use.node->operands]);
    Shape shape = model_.layers[use.layer].arrangement.rows;
    shape[0] = rows.size(0);
    const Value rotated = ops::rotate(ops::reshape(rows, shape));
    const Sym depth = element_count(take(rotated.shape(), all_axes(rotated.rank(), {0})));
    const Value x = ops::reshape(rotated, {shape[0], depth});
    outputs.push_back(ops::matmul(ops::transpose(x, 0, 1), x));
    counts.emplace_back(use.layer, shape[0]);
  }
  if (outputs.empty()) return {};
  Draft draft{rewriter.finish(), model_.weights};
  draft.graph.outputs = outputs;
  const Runner runner(draft, jit_.settings());

  std::map<int, Hessian> hessians;
  for (const Sample& sample : samples_) {
    const Bindings sizes = sizes_of(sample);
    auto count = counts.begin();
    for (const Tensor& sums : call(runner, sample)) {
      const auto& [layer, rows] = *count++;
      const auto [found, is_new] = hessians.try_emplace(layer, Hessian{sums});
      float* total = found->second.sums.data();
      if (!is_new) std::transform(total, total + sums.numel(), sums.data(), total, std::plus{});
      found->second.rows += rows.evaluate(sizes);
    }
  }
  return hessians;
}

std::vector<Tensor> Trials::call(const Runner& runner, const Sample& sample,
                                 std::vector<Tensor> front) const {
  for (const Tensor& it : sample) front.push_back(it.to({}).clone());
  State state = model_.state;
  for (auto& [name, tensor] : state) tensor = tensor.clone();
  return runner(front, state);
}

Bindings Trials::sizes_of(const Sample& sample) const {
  Bindings sizes = Signature(graph_).bind(sample);
  sizes.insert(graph_.symbols.begin(), graph_.symbols.end());
  return sizes;
}

}  // namespace tilestitch::quantization
