#include "api/compiled_graph.h"

#include "autotune/tuner.h"
#include "base/check.h"
#include "base/counters.h"
#include "base/dump.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch {
namespace {

using ir::Graph;

class Pipeline {
 public:
  explicit Pipeline(const Settings& settings)
      : settings_(settings), store_(settings, find_target(settings.target)), dump_(settings.dump) {
    if (!store_.target().runs_here) fail("this CPU cannot run the target '{}'", settings.target);
  }

  Graph optimize(const Graph& input) {
    dump_.stage(
        "input.tsg", [&] { return ir::verify(input), &input; },
        [](const Graph* graph) { return to_string(*graph); });
    Graph graph = pass("simplify.tsg", ir::simplify, input);
    graph = pass("fold-constants.tsg", ir::fold_constants, graph);
    graph = pass("common-subexpressions.tsg", ir::merge_common_subexpressions, graph);
    return pass("dead-code.tsg", ir::remove_dead_code, graph);
  }

  ir::FrozenGraph freeze(const Graph& graph) {
    return dump_.stage(
        "freeze.tsg", [&] { return ir::freeze(graph, store_.target()); },
        [](const ir::FrozenGraph& frozen) { return to_string(frozen.main); });
  }

  std::unique_ptr<Executable> build(const Graph& optimized, const std::string& name, Tune tune,
                                    Report& report) {
    Graph graph = pass("vector-products.tsg", ir::vector_products_to_sums, optimized);
    graph = pass("copy-for-host.tsg", ir::copy_for_host, graph);
    graph = pass("partition.tsg", ir::partition, graph);
    const fusion::Lowered lowered = pass("fuse.txt", fusion::lower, graph);
    Settings settings = settings_;
    settings.tune = tune;
    const auto choices = dump_.stage(
        "tune.txt", [&] { return autotune::choose_configs(lowered, settings, store_); },
        [](const auto& all) {
          return join(all, "\n", [](auto& it) { return to_string(it.config); });
        });

    std::vector<codegen::CpuSource> sources;
    for (const fusion::PlannedKernel& planned : lowered.kernels) {
      const auto& [config, measured] = choices[sources.size()];
      const std::string file = fmt::format("{}{}.cpp", name, sources.size());
      sources.push_back(codegen::emit_cpu(planned.kernel, config, store_.target()));
      dump_.write(file, sources.back().text);
      report.kernels.push_back({summary_of(planned.kernel), to_string(config), measured,
                                planned.launches, sources.back().text});
    }
    auto kernels = dump_.stage(
        "compile.txt", [&] { return store_.load(sources); },
        [&](const auto&) { return to_string(store_.target()); });
    return std::make_unique<Executable>(lowered.plan, std::move(kernels));
  }

 private:
  /// The input has been verified, so whatever a pass refuses from here on is our own fault.
  template <class Result>
  Result pass(const std::string& file, Result (*transform)(const Graph&), const Graph& graph) {
    const auto run = [&] {
      try {
        return transform(graph);
      } catch (const UserError& error) {
        internal_error(error.what(), file.c_str());
      }
    };
    return dump_.stage(file, run, [](const Result& result) { return to_string(result); });
  }

  const Settings& settings_;
  codegen::KernelStore store_;
  Dump dump_;
};

std::vector<std::vector<int>> subgraphs_of(const Plan& plan) {
  std::vector<std::vector<int>> subgraphs;
  bool is_open = false;
  for (const Plan::Step& step : plan.steps) {
    const auto* launch = std::get_if<Plan::Launch>(&step);
    if (launch != nullptr && !is_open) subgraphs.emplace_back();
    if (launch != nullptr) subgraphs.back().push_back(launch->kernel);
    is_open = launch != nullptr;
  }
  return subgraphs;
}

std::string text_of(const ir::Break& it) { return fmt::format("{}: {}", it.op, it.reason); }

}  // namespace

CompiledGraph::CompiledGraph(const Graph& graph, const Settings& settings) {
  report_.breaks = ir::breaks_of(graph);
  if (settings.fallback == Policy::error && !report_.breaks.empty()) {
    fail("fallback is 'error', but {} operator(s) cannot be lowered:\n  {}", report_.breaks.size(),
         join(report_.breaks, "\n  ", text_of));
  }
  Pipeline pipeline(settings);
  Graph optimized = pipeline.optimize(graph);
  if (settings.freeze) {
    ir::FrozenGraph frozen = pipeline.freeze(optimized);
    Report unused;
    preparation_ = pipeline.build(frozen.preparation, "preparation", Tune::off, unused);
    frozen_inputs_ = std::move(frozen.weights);
    optimized = std::move(frozen.main);
  }
  main_ = pipeline.build(optimized, "kernel", settings.tune, report_);
  report_.subgraphs = subgraphs_of(main_->plan());
  count(&Stats::fallback_ops, std::ssize(report_.breaks));
}

std::vector<Tensor> CompiledGraph::prepare(const std::vector<Tensor>& inputs, int threads) const {
  if (frozen_inputs_.empty()) return {};
  std::vector<Tensor> weights;
  weights.reserve(frozen_inputs_.size());
  for (const int position : frozen_inputs_) weights.push_back(inputs.at(position));
  Host host;
  return preparation_->run(std::move(weights), {}, host, threads);
}

std::vector<Tensor> CompiledGraph::run(std::vector<Tensor> inputs,
                                       const std::vector<Tensor>& prepared, const Bindings& symbols,
                                       Host& host, int threads) const {
  inputs.insert(inputs.end(), prepared.begin(), prepared.end());
  return main_->run(std::move(inputs), symbols, host, threads);
}

std::string to_string(const Report& report) {
  std::string text;
  for (std::size_t i = 0; i < report.subgraphs.size(); ++i) {
    text += fmt::format("subgraph {}: launches {}\n", i, join(report.subgraphs[i], " "));
  }
  for (std::size_t i = 0; i < report.kernels.size(); ++i) {
    const Report::Kernel& kernel = report.kernels[i];
    text += fmt::format(
        "kernel {} (x{}): {}\n  {} ({})\n", i, kernel.launches, kernel.summary, kernel.config,
        kernel.configs_measured == 0 ? "cost model"
                                     : fmt::format("best of {} measured", kernel.configs_measured));
  }
  for (const ir::Break& it : report.breaks) text += fmt::format("break at {}\n", text_of(it));
  return text;
}

}  // namespace tilestitch
