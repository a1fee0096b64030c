// Which layers cause the error. One graph computes each layer both ways, and has a switch for which
// result goes on. So any set of layers can be tried by a run, without compiling.
#include <cmath>
#include <span>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "serving/quantize/comparison.h"
#include "serving/quantize/trials.h"

namespace tilestitch::quantization {
namespace {

/// It first takes a switch for each layer. After its own results, it gives the square of the
/// relative error of each use.
Draft with_switches(const Model& model, const ir::Graph& graph, const Mix& mix) {
  ir::Rewriter rewriter(graph);
  Draft draft{.weights = model.weights};
  std::vector<Value> switches;
  std::vector<Value> weights;
  for (std::size_t i = 0; i < mix.size(); ++i) {
    switches.push_back(add_argument(rewriter.target(), {DType::f32}));
    weights.push_back(add_stored(rewriter.target(), draft.weights, model.layers[i], mix[i]));
  }
  const auto squares = [](Value x) {
    return ops::reduce(Op::add, x * x, all_axes(x.rank()), false);
  };
  std::vector<Value> errors;
  for (const auto& node : graph.nodes()) {
    rewriter.clone(*node);
    if (!model.uses.contains(node.get())) continue;
    const Use& use = model.uses.at(node.get());
    const Value exact = rewriter[node->value()];
    const Value rough =
        add_use(use, rewriter[node->operands], weights[use.layer], mix[use.layer].precision);
    errors.push_back(squares(ops::widen(rough) - ops::widen(exact)) / squares(ops::widen(exact)));
    const Value on = switches[use.layer];
    rewriter.replace(node->value(), ops::where(ops::less(ops::like(on, 0.0), on), rough, exact));
  }
  draft.graph = rewriter.finish();
  draft.graph.outputs.insert(draft.graph.outputs.end(), errors.begin(), errors.end());
  return draft;
}

using Layers = std::span<const int>;

/// Measures each layer alone, if there are few. Otherwise it measures runs of neighbours, which
/// share an error as their own errors suggest, and then each layer of the worst runs.
ByLayer apportion(const ByLayer& own, const std::function<double(Layers)>& error_with) {
  constexpr std::int64_t kMostRuns = 64;
  std::vector<int> layers;
  for (const auto& [layer, error] : own) {
    if (error > 0) layers.push_back(layer);
  }
  const std::int64_t count = std::ssize(layers);
  const std::int64_t size = count <= kMostRuns ? 1 : ceil_div(count, kMostRuns / 2);
  ByLayer errors = own;
  std::multimap<double, Layers, std::greater<>> groups;
  for (std::int64_t first = 0; first < count; first += size) {
    const Layers group = Layers(layers).subspan(first, std::min(size, count - first));
    const double error = groups.emplace(error_with(group), group)->first;
    double together = 0;
    for (const int layer : group) together = std::hypot(together, own.at(layer));
    for (const int layer : group) errors[layer] = error * own.at(layer) / together;
  }
  std::int64_t runs = std::ssize(groups);
  for (const auto& [error, group] : groups) {
    runs += std::ssize(group);
    if (size == 1 || runs > kMostRuns) break;
    for (const int& layer : group) errors[layer] = error_with({&layer, 1});
  }
  return errors;
}

}  // namespace

Trials::Blame Trials::blame(const Mix& mix, bool in_results) const {
  const Runner runner(with_switches(model_, graph_, mix), jit_.settings());
  const auto run_with = [&](Layers quantized) {
    std::vector<Tensor> switches(mix.size(), Tensor::from<float>({}, {0}));
    for (const int layer : quantized) switches[layer] = Tensor::from<float>({}, {1});
    return call(runner, samples_[0], switches);
  };
  Blame found;
  std::vector<Tensor> exact = run_with({});
  auto square = exact.begin() + std::ssize(graph_.outputs);
  for (const Use& use : uses_) {
    const double error = std::sqrt(*square++->data());
    found.own[use.layer] = std::hypot(found.own[use.layer], std::isfinite(error) ? error : 0);
  }
  if (!in_results) return found;
  exact.resize(graph_.outputs.size());
  found.results = apportion(found.own, [&](Layers quantized) {
    return Comparison(jit_).add(run_with(quantized), exact).error();
  });
  return found;
}

}  // namespace tilestitch::quantization
