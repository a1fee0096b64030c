// What each layer takes at a precision, as a program of its own.
#include <list>

#include "base/stopwatch.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "runtime/strided.h"
#include "serving/quantize/trials.h"

namespace tilestitch::quantization {
namespace {

/// It takes only the activations. Layers that are alike get the same graph.
Draft use_alone(const Use& use, Layer layer, const Stored& stored, const Bindings& sizes) {
  Draft draft;
  ir::Graph& graph = draft.graph;
  graph.symbols = sizes;
  const Value activations = use.node->operands[1 - use.operand];
  const Value source = base_of(activations);
  const DType dtype = ir::widens(source) ? source.node->operands[0].dtype() : source.dtype();
  // Between convolutions, images have their channels last.
  Axes order = all_axes(activations.rank());
  Axes back = order;
  if (use.node->op == Op::convolution) {
    std::ranges::rotate(order.begin() + 1, order.begin() + 2, order.end());
    std::ranges::rotate(back.begin() + 1, back.end() - 1, back.end());
  }
  const Value given = add_argument(graph, {dtype, take(activations.shape(), order)});
  const Value x = ops::permute(ops::cast(given, activations.dtype()), back);
  layer.name = "layer";
  const Value weights = add_stored(graph, draft.weights, layer, stored);
  graph.outputs = {ops::permute(add_use(use, {x, x}, weights, stored.precision), order)};
  for (const auto& node : graph.nodes()) node->origin = nullptr;
  graph.substitute({sizes.begin(), sizes.end()});
  graph.symbols.clear();
  return draft;
}

}  // namespace

ByLayer Trials::seconds(const Mix& mix) const {
  constexpr int kRounds = 6;
  constexpr unsigned char kOrdinaryNumbers = 0x3c;  // In every float type.
  struct Kind {
    Tensor activations;
    std::vector<double> times;
  };
  std::map<std::string, Kind> kinds;
  std::list<Runner> runners;
  std::vector<std::tuple<int, const Runner*, Kind*>> timed;
  ByLayer seconds;
  const Bindings sizes = sizes_of(samples_[0]);
  for (const Use& use : uses_) {
    seconds[use.layer] = 0;
    // A lookup takes next to no time at any precision, and experts cannot run without routes.
    if (use.node->op == Op::gather || use.is_routed) continue;
    const Draft draft = use_alone(use, model_.layers[use.layer], mix[use.layer], sizes);
    const auto [kind, is_new] = kinds.try_emplace(to_string(draft.graph));
    if (is_new) {
      const Value x = draft.graph.inputs()[0];
      kind->second.activations = Tensor::empty(evaluate(x.shape(), {}), x.dtype());
      fill_bytes(kind->second.activations, kOrdinaryNumbers);
    }
    timed.emplace_back(use.layer, &runners.emplace_back(draft, jit_.settings()), &kind->second);
  }
  // Layers take turns as in the program, so that their weights are no longer in the caches than
  // there. The first round compiles.
  for (int round = 0; round < kRounds; ++round) {
    for (const auto& [layer, runner, kind] : timed) {
      const Stopwatch stopwatch;
      (*runner)({kind->activations});
      if (round > 0) kind->times.push_back(stopwatch.seconds());
    }
  }
  for (auto& [text, kind] : kinds) std::ranges::sort(kind.times);
  // Other work on the machine only ever adds time, so this takes the lower quartile.
  for (const auto& [layer, runner, kind] : timed)
    seconds[layer] += kind->times[kind->times.size() / 4];
  return seconds;
}

}  // namespace tilestitch::quantization
