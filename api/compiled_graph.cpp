#include "api/compiled_graph.h"

#include <map>
#include <mutex>

#include "api/pending_kernels.h"
#include "base/check.h"
#include "base/counters.h"
#include "base/dump.h"
#include "base/logging.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch {

using ir::Graph;

class CompiledGraph::Pipeline {
 public:
  explicit Pipeline(const Settings& settings)
      : settings_(settings),
        store_(settings, runnable_target(settings.target)),
        dump_(settings.dump) {}

  Graph verify_and_optimize(const Graph& input) {
    dump_.stage(
        "input.tsg", [&] { return ir::verify(input), &input; },
        [](const Graph* graph) { return to_string(*graph); });
    return optimize(pass("inline-calls.tsg", ir::inline_calls, input));
  }

  ir::FrozenGraph freeze(const Graph& graph) {
    return dump_.stage(
        "freeze.tsg", [&] { return ir::freeze(graph, store_.target()); },
        [](const ir::FrozenGraph& frozen) { return to_string(frozen.main); });
  }

  std::unique_ptr<Executable> plan_main(const Graph& graph, const Dumper& dumper) {
    return plan(graph, {"kernel", "subgraph", settings_.tune, dumper, report});
  }

  /// Layers that are alike share one plan.
  Preparation plan_preparation(const ir::Preparation& preparation) {
    const Digest recipe = digest({to_string(preparation.graph)});
    auto& executable = preparation_plans_[recipe];
    if (!executable) {
      executable = plan(preparation.graph,
                        {"preparation", "preparation", Tune::off, nullptr, preparation_report_});
    }
    return {preparation.weights, recipe, executable};
  }

  Report report;

 private:
  struct Purpose {
    const char* kernel_name;
    const char* subgraph_name;
    Tune tune;
    const Dumper& dumper;
    Report& report;
  };

  Graph optimize(const Graph& input) {
    const auto turn = [&](const Graph& it) { return ir::put_channels_last(it, settings_.freeze); };
    const auto narrow = [&](const Graph& it) {
      return ir::narrow_products(it, store_.target().multiplies_pairs);
    };
    Graph graph = pass("simplify.tsg", ir::simplify, input);
    graph = pass("fold-constants.tsg", ir::fold_constants, graph);
    graph = pass("tidy.tsg", tidy, graph);
    graph = pass("attention.tsg", ir::find_attention, graph);
    graph = pass("channels-last.tsg", turn, pass("tidy.tsg", tidy, graph));
    graph = pass("vector-products.tsg", ir::vector_products_to_sums, graph);
    graph = pass("narrow-products.tsg", narrow, graph);
    return pass("tidy.tsg", tidy, graph);
  }

  static Graph tidy(const Graph& graph) {
    return ir::remove_dead_code(ir::merge_common_subexpressions(ir::simplify(graph)));
  }

  std::unique_ptr<Executable> plan(const Graph& optimized, const Purpose& purpose) {
    Graph graph = pass("split-reductions.tsg", ir::split_reductions, optimized);
    graph = pass("copy-for-host.tsg", ir::copy_for_host, graph);
    graph = pass("partition.tsg", ir::partition, graph);
    fusion::Lowered lowered = pass("fuse.txt", fusion::lower, graph);
    const autotune::Circumstances circumstances{purpose.tune, settings_.threads,
                                                lowered.input_bytes};
    const auto pending = std::make_shared<PendingKernels>(std::move(lowered.kernels), circumstances,
                                                          purpose.kernel_name, purpose.report);
    label_subgraphs(lowered, *pending, graph, purpose);

    std::vector<std::unique_ptr<Executable>> bodies;
    bodies.reserve(lowered.bodies.size());
    for (const ir::Body& body : lowered.bodies) bodies.push_back(plan(optimize(*body), purpose));
    const auto loader = [this, pending](const std::string& label, const std::vector<int>& ids) {
      const std::scoped_lock lock(compiling_);
      return pending->compile(label, ids, store_, dump_);
    };
    return std::make_unique<Executable>(std::move(lowered.plan), loader, std::move(bodies));
  }

  static void label_subgraphs(fusion::Lowered& lowered, const PendingKernels& pending,
                              const Graph& graph, const Purpose& purpose) {
    const auto parts = purpose.dumper ? ir::subgraphs_of(graph) : std::vector<ir::Subgraph>{};
    auto position = lowered.subgraph_positions.begin();
    for (Plan::Step& step : lowered.plan.steps) {
      auto* subgraph = std::get_if<Plan::Subgraph>(&step);
      if (subgraph == nullptr) continue;
      subgraph->label =
          purpose.dumper
              ? purpose.dumper(to_string(ir::extract(graph, parts[*position++])))
              : fmt::format("{}_{}", purpose.subgraph_name, purpose.report.subgraphs.size());
      Report::Subgraph& reported = purpose.report.subgraphs.emplace_back();
      reported.label = subgraph->label;
      for (const Plan::Launch& launch : subgraph->launches) {
        reported.launches.push_back(pending.reported_at(launch.kernel));
      }
    }
  }

  /// The input has been verified, so whatever a pass refuses from here on is our own fault.
  template <class Transform, class Result = std::invoke_result_t<const Transform&, const Graph&>>
  Result pass(const std::string& file, const Transform& transform, const Graph& graph) {
    const auto run = [&] {
      try {
        return transform(graph);
      } catch (const UserError& error) {
        internal_error(error.what(), file.c_str());
      }
    };
    return dump_.stage(file, run, [](const Result& result) { return to_string(result); });
  }

  Settings settings_;
  codegen::KernelStore store_;
  Dump dump_;
  Report preparation_report_;
  std::map<Digest, std::shared_ptr<const Executable>> preparation_plans_;
  std::mutex compiling_;
};

CompiledGraph::CompiledGraph(const Graph& graph, const Settings& settings, const Dumper& dumper)
    : pipeline_(std::make_unique<Pipeline>(settings)) {
  const auto& breaks = pipeline_->report.breaks = ir::breaks_of(graph);
  if (settings.fallback == Policy::error && !breaks.empty()) {
    fail("fallback is 'error', but {} operator(s) cannot be lowered:\n  {}", breaks.size(),
         join(breaks, "\n  "));
  }
  for (const ir::Break& it : breaks) write_log(LogLevel::info, fmt::format("break at {}", it));
  Graph optimized = pipeline_->verify_and_optimize(graph);
  if (settings.freeze) {
    ir::FrozenGraph frozen = pipeline_->freeze(optimized);
    for (const ir::Preparation& it : frozen.preparations)
      preparations_.push_back(pipeline_->plan_preparation(it));
    optimized = std::move(frozen.main);
  }
  main_ = pipeline_->plan_main(optimized, dumper);
  count(&Stats::fallback_ops, std::ssize(breaks));
}

CompiledGraph::~CompiledGraph() = default;

std::vector<Tensor> CompiledGraph::Preparation::run(std::vector<Tensor> given, int threads) const {
  Host host;
  Bindings none;
  return executable->run(std::move(given), none, host, threads);
}

std::vector<Tensor> CompiledGraph::run(std::vector<Tensor> inputs,
                                       const std::vector<Tensor>& prepared, Bindings& symbols,
                                       Host& host, int threads) const {
  inputs.insert(inputs.end(), prepared.begin(), prepared.end());
  return main_->run(std::move(inputs), symbols, host, threads);
}

const Report& CompiledGraph::report() const {
  main_->load_all();
  return pipeline_->report;
}

}  // namespace tilestitch
