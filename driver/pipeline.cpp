#include "driver/pipeline.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/check.h"
#include "base/interruption.h"
#include "base/logging.h"
#include "compiler/fusion/share_kernels.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "compiler/ops/whole.h"
#include "compiler/passes/bodies.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/image_layouts.h"
#include "compiler/passes/route_products.h"
#include "compiler/passes/short_axes.h"
#include "runtime/engine.h"

namespace tilestitch {
namespace {

using ir::Graph;

Graph tidy(const Graph& graph) {
  return ir::remove_dead_code(ir::merge_common_subexpressions(ir::simplify(graph)));
}

bool has(const Graph& graph, ir::Op op) {
  return contains(graph, [op](const ir::Node& it) { return it.op == op; });
}

bool has_bodies(const Graph& graph) { return contains(graph, ir::runs_bodies); }

/// A loop hands its new values on by swapping buffers, so none may be part of an arena.
void give_updates_own_memory(Plan& iteration) {
  using enum Plan::Buffer::Storage;
  for (const Plan::Update& it : iteration.updates) {
    auto& storage = iteration.buffers[it.source].storage;
    if (storage == arena) storage = host;
  }
}

bool is_routed(const ir::Node& node) { return ir::routing_of(node).has_value(); }

class Pipeline {
 public:
  Pipeline(const ir::PassOptions& options, const Target& target, Dump& dump, const Dumper& dumper)
      : options_(options), target_(target), dump_(dump), dumper_(dumper) {}

  Planned run(const Graph& input) {
    dump_.stage(
        "input.tsg", [&] { return ir::verify(input), &input; },
        [](const Graph* graph) { return to_string(*graph); });
    Graph whole = pass("inline-calls.tsg", ir::inline_calls, input);
    if (has_bodies(whole)) whole = pass("move-weights.tsg", ir::move_weights_into_bodies, whole);
    const ir::FrozenGraph split = optimize_and_split(whole, options_.freezes);
    plan(split.main, false);
    std::map<Digest, int> parts;  // Layers that are alike share one plan.
    for (const auto& [weights, graph] : split.preparations) {
      const Digest recipe = digest({to_string(graph)});
      if (!parts.contains(recipe)) parts[recipe] = plan(graph, true);
      planned_.module.preparations.push_back({weights, recipe, parts[recipe]});
    }
    return std::move(planned_);
  }

 private:
  /// A loop's body is split even if weights are not frozen, so that a call prepares them just once.
  ir::FrozenGraph optimize_and_split(const Graph& input, bool prepares,
                                     const ir::Node* loop = nullptr) {
    Graph graph = optimize(input, loop);
    if (has_bodies(graph)) {
      graph = ir::prepare_outside_bodies(graph, [&](const ir::Node& step, const Graph& body) {
        const bool is_loop = step.op == ir::Op::while_loop;
        return optimize_and_split(body, prepares || is_loop, is_loop ? &step : nullptr);
      });
    }
    if (!prepares) return {.main = std::move(graph)};
    const auto pack = [&](const Graph& it) { return ir::pack_weights(it, target_); };
    graph = pass("pack-weights.tsg", pack, graph);
    graph = pass("merge-products.tsg", ir::merge_products, graph);
    return dump_.stage(
        "freeze.tsg", [&] { return ir::freeze(graph); },
        [](const ir::FrozenGraph& frozen) { return to_string(frozen.main); });
  }

  /// `loop` is the while_loop whose body it is, if there is one.
  Graph optimize(const Graph& input, const ir::Node* loop) {
    const auto decompose = [&](const Graph& it) {
      std::vector<bool> kept = ir::find_channels_last_products(it, options_, target_);
      for (const auto& node : it.nodes()) {
        if (node->op == ir::Op::hadamard) kept[node->first_id] = int8_engine(target_) != nullptr;
      }
      return ops::decompose(it, kept);
    };
    const auto lay_out = [&](const Graph& it) {
      return ir::put_channels_last(it, options_, target_);
    };
    const auto integers = [&](const Graph& it) {
      return ir::find_integer_products(it, options_, target_);
    };
    const auto narrow = [&](const Graph& it) {
      return ir::narrow_products(it, options_.precision, target_);
    };
    Graph graph = pass("simplify.tsg", ir::simplify, input);
    graph = pass("fold-constants.tsg", ir::fold_constants, graph);
    graph = pass("tidy.tsg", tidy, graph);
    if (contains(graph, [](const ir::Node& it) { return is_ruled(it.op); })) {
      const auto plan = [&](const Graph& it) {
        return tidy(ir::plan_ruled_attention(it, target_));
      };
      graph = pass("ruled-attention.tsg", plan, graph);
    }
    graph = pass("recognize.tsg", ir::recognize_whole_operators, graph);
    graph = pass("attention.tsg", ir::find_attention, graph);
    if (std::exchange(options_.skips_padding, false))
      graph = skip_padding(graph);  // Not in bodies.
    graph = pass("decompose.tsg", decompose, graph);
    graph = pass("channels-last.tsg", lay_out, pass("tidy.tsg", tidy, graph));
    if (contains(graph, is_routed)) {
      const auto route = [&](const Graph& it) { return ir::route_products(it, options_, target_); };
      graph = pass("route-products.tsg", route, graph);
    }
    if (quantizes(options_.precision) || has(graph, ir::Op::dequantize)) {
      const auto quantize = [&](const Graph& it) {
        return ir::quantize_weights(it, options_.precision, target_);
      };
      graph = pass("quantize.tsg", quantize, graph);
    }
    graph = pass("integer-products.tsg", integers, graph);
    if (options_.precision != Precision::full) {
      const auto round = [&](const Graph& it) { return ir::round_products(it, options_, target_); };
      graph = pass("round-products.tsg", round, graph);
    }
    if (loop != nullptr) graph = ir::with_fixed_factors(*loop, graph);
    const auto sum = [&](const Graph& it) {
      return loop != nullptr ? ir::vector_products_in_loop(it, target_)
                             : ir::vector_products_to_sums(it, options_, target_);
    };
    graph = pass("vector-products.tsg", sum, graph);
    graph = pass("narrow-products.tsg", narrow, graph);
    const auto split = [&](const Graph& it) { return ir::split_attention(it, target_); };
    graph = pass("split-attention.tsg", split, graph);
    return pass("tidy.tsg", tidy, graph);
  }

  Graph skip_padding(const Graph& graph) {
    const auto skip = [&](const Graph& it) {
      ir::Unpadded result = ir::skip_padding(it, target_);
      planned_.module.padding = std::move(result.note);
      return std::move(result.graph);
    };
    return pass("skip-padding.tsg", skip, graph);
  }

  /// Returns the position of the new part.
  int plan(const Graph& optimized, bool is_preparation) {
    const auto split = [&](const Graph& it) { return ir::split_reductions(it, target_); };
    Graph graph = pass("short-axes.tsg", ir::lengthen_short_axes, optimized);
    graph = pass("split-reductions.tsg", split, graph);
    graph = pass("copy-for-host.tsg", ir::copy_for_host, graph);
    graph = pass("partition.tsg", ir::partition, graph);
    const auto fuse = [&](const Graph& it) {
      return fusion::share_kernels(fusion::lower(it, target_));
    };
    fusion::Lowered lowered = pass("fuse.txt", fuse, graph);
    label_subgraphs(lowered, graph, is_preparation);

    auto& [kernels, parts, preparations, padding] = planned_.module;
    const auto part = static_cast<int>(parts.size());
    parts.push_back(
        {std::move(lowered.plan), static_cast<int>(kernels.size()), {}, is_preparation});
    kernels.resize(kernels.size() + lowered.kernels.size());
    planned_.kernels.push_back({std::move(lowered.kernels), lowered.input_bytes});
    for (const ir::Body& body : lowered.bodies) {
      const int inner = plan(*body, is_preparation);
      give_updates_own_memory(parts[inner].plan);
      parts[part].bodies.push_back(inner);
    }
    return part;
  }

  void label_subgraphs(fusion::Lowered& lowered, const Graph& graph, bool is_preparation) {
    const bool asks = dumper_ && !is_preparation;
    const auto pieces = asks ? ir::subgraphs_of(graph) : std::vector<ir::Subgraph>{};
    const std::string stem = is_preparation ? "preparation" : "subgraph";
    auto position = lowered.subgraph_positions.begin();
    for (Plan::Step& step : lowered.plan.steps) {
      auto* subgraph = std::get_if<Plan::Subgraph>(&step);
      if (subgraph == nullptr) continue;
      subgraph->label = asks ? dumper_(to_string(ir::extract(graph, pieces[*position++])))
                             : fmt::format("{}_{}", stem, labels_[stem]++);
    }
  }

  /// The input has been verified, so whatever a pass refuses from here on is our own fault.
  template <class Transform, class Result = std::invoke_result_t<const Transform&, const Graph&>>
  Result pass(const std::string& file, const Transform& transform, const Graph& graph) {
    poll_interruption();
    const auto run = [&] {
      try {
        return transform(graph);
      } catch (const UserError& error) {
        internal_error(error.what(), file.c_str());
      }
    };
    return dump_.stage(file, run, [](const Result& result) { return to_string(result); });
  }

  ir::PassOptions options_;
  const Target& target_;
  Dump& dump_;
  const Dumper& dumper_;
  Planned planned_;
  std::map<std::string, int> labels_;
};

}  // namespace

ir::PassOptions pass_options_for(const Graph& graph, const Settings& settings,
                                 const Target& target) {
  ir::PassOptions options{settings.freeze, settings.precision, settings.skip_padding};
  const bool has_stored_integers = has(graph, ir::Op::dequantize);
  if (!quantizes(settings.precision) && !has_stored_integers) return options;
  const auto is_weight = [](ir::Value it) { return it.node->has("weight"); };
  if (int8_engine(target) == nullptr) {
    warn_once("int8 on " + target.cpu,
              fmt::format("the target '{}' has no engine for int8, so it computes in floats",
                          name_of(target)),
              settings.log);
    options.precision = std::min(options.precision, Precision::bf16);
  } else if ((has(graph, ir::Op::matmul) || has(graph, ir::Op::convolution)) &&
             std::ranges::none_of(graph.inputs(), is_weight)) {
    write_log(
        LogLevel::warning,
        "a graph has products but no weights to quantise, so it computes in floats. In "
        "PyTorch, weights are the parameters of a model that was made outside inference mode, in a "
        "call that records no gradients, as under torch.no_grad()",
        settings.log);
  }
  return options;
}

Planned run_pipeline(const Graph& graph, const ir::PassOptions& options, const Target& target,
                     Dump& dump, const Dumper& dumper) {
  return Pipeline(options, target, dump, dumper).run(graph);
}

}  // namespace tilestitch
