#include "api/compiled_graph.h"

#include <list>
#include <mutex>

#include "autotune/tuner.h"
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

  Graph optimize(const Graph& input) {
    dump_.stage(
        "input.tsg", [&] { return ir::verify(input), &input; },
        [](const Graph* graph) { return to_string(*graph); });
    const auto turn = [&](const Graph& graph) {
      return ir::put_channels_last(graph, settings_.freeze);
    };
    return pass("channels-last.tsg", turn, tidy(pass("inline-calls.tsg", ir::inline_calls, input)));
  }

  ir::FrozenGraph freeze(const Graph& graph) {
    return dump_.stage(
        "freeze.tsg", [&] { return ir::freeze(graph, store_.target()); },
        [](const ir::FrozenGraph& frozen) { return to_string(frozen.main); });
  }

  std::unique_ptr<Executable> plan_main(const Graph& graph, const Dumper& dumper) {
    return plan(graph, {"kernel", "subgraph", settings_.tune, dumper, report});
  }

  std::unique_ptr<Executable> plan_preparation(const Graph& graph) {
    return plan(graph, {"preparation", "preparation", Tune::off, nullptr, preparation_report_});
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

  /// The kernels of one plan, until a call needs them.
  struct Waiting {
    fusion::Lowered lowered;
    const char* name;
    Tune tune;
    Report& report;
    int first_in_report;
    std::optional<autotune::Tuner> tuner{};
  };

  Graph tidy(const Graph& input) {
    Graph graph = pass("simplify.tsg", ir::simplify, input);
    graph = pass("fold-constants.tsg", ir::fold_constants, graph);
    graph = pass("common-subexpressions.tsg", ir::merge_common_subexpressions, graph);
    graph = pass("attention.tsg", ir::find_attention, ir::remove_dead_code(graph));
    graph = pass("simplify-again.tsg", ir::simplify, graph);
    return pass("dead-code.tsg", ir::remove_dead_code, graph);
  }

  std::unique_ptr<Executable> plan(const Graph& optimized, const Purpose& purpose) {
    Graph graph = pass("vector-products.tsg", ir::vector_products_to_sums, optimized);
    graph = pass("split-reductions.tsg", ir::split_reductions, graph);
    graph = pass("copy-for-host.tsg", ir::copy_for_host, graph);
    graph = pass("partition.tsg", ir::partition, graph);
    Waiting& waiting = waiting_.emplace_back(
        Waiting{pass("fuse.txt", fusion::lower, graph), purpose.kernel_name, purpose.tune,
                purpose.report, static_cast<int>(purpose.report.kernels.size())});
    purpose.report.kernels.resize(waiting.first_in_report + waiting.lowered.kernels.size());
    label_subgraphs(waiting, graph, purpose);

    std::vector<std::unique_ptr<Executable>> bodies;
    bodies.reserve(waiting.lowered.bodies.size());
    for (const ir::Body& body : waiting.lowered.bodies)
      bodies.push_back(plan(tidy(*body), purpose));
    const auto loader = [this, &waiting](const std::string& label, const std::vector<int>& ids) {
      return compile(waiting, label, ids);
    };
    return std::make_unique<Executable>(std::move(waiting.lowered.plan), loader, std::move(bodies));
  }

  static void label_subgraphs(Waiting& waiting, const Graph& graph, const Purpose& purpose) {
    const auto parts = purpose.dumper ? ir::subgraphs_of(graph) : std::vector<ir::Subgraph>{};
    auto position = waiting.lowered.subgraph_positions.begin();
    for (Plan::Step& step : waiting.lowered.plan.steps) {
      auto* subgraph = std::get_if<Plan::Subgraph>(&step);
      if (subgraph == nullptr) continue;
      subgraph->label =
          purpose.dumper
              ? purpose.dumper(to_string(ir::extract(graph, parts[*position++])))
              : fmt::format("{}_{}", purpose.subgraph_name, purpose.report.subgraphs.size());
      Report::Subgraph& reported = purpose.report.subgraphs.emplace_back();
      reported.label = subgraph->label;
      for (const Plan::Launch& launch : subgraph->launches) {
        reported.launches.push_back(waiting.first_in_report + launch.kernel);
      }
    }
  }

  std::vector<ReadyKernel> compile(Waiting& waiting, const std::string& label,
                                   const std::vector<int>& ids) {
    const std::scoped_lock lock(compiling_);
    const Stopwatch stopwatch;
    write_log(LogLevel::info, fmt::format("{}: compiling {} kernel(s)", label, ids.size()));
    const auto sources = dump_.stage(
        "tune.txt", [&] { return tuned_sources(waiting, ids); },
        [&](const auto& /*sources*/) {
          return join(ids, "\n", [&](int id) { return reported(waiting, id).config; });
        });
    auto kernels = dump_.stage(
        "compile.txt", [&] { return store_.load(sources); },
        [&](const auto& /*kernels*/) { return to_string(store_.target()); });
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const fusion::Kernel& kernel = waiting.lowered.kernels[ids[i]].kernel;
      const Report::Kernel& described = reported(waiting, ids[i]);
      kernels[i].name = fmt::format("{} ({})", described.summary, described.config);
      kernels[i].flops = flops_of(kernel);
      kernels[i].bytes = traffic_of(kernel);
    }
    write_log(LogLevel::info, fmt::format("{}: compiled in {:.2f} s", label, stopwatch.seconds()));
    return kernels;
  }

  std::vector<codegen::CpuSource> tuned_sources(Waiting& waiting, const std::vector<int>& ids) {
    Settings settings = settings_;
    settings.tune = waiting.tune;
    if (!waiting.tuner) waiting.tuner.emplace(waiting.lowered, settings, store_);
    std::vector<codegen::CpuSource> sources;
    for (const int id : ids) {
      const fusion::PlannedKernel& planned = waiting.lowered.kernels[id];
      const auto [config, measured] = waiting.tuner->choose(id);
      const std::string& text =
          sources.emplace_back(codegen::emit_cpu(planned.kernel, config, store_.target())).text;
      dump_.write(fmt::format("{}{}.cpp", waiting.name, waiting.first_in_report + id), text);
      reported(waiting, id) = {summary_of(planned.kernel),
                               to_string(config),
                               measured,
                               planned.launches,
                               text,
                               planned.origins};
    }
    return sources;
  }

  static Report::Kernel& reported(Waiting& waiting, int id) {
    return waiting.report.kernels[waiting.first_in_report + id];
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
  std::list<Waiting> waiting_;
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
  Graph optimized = pipeline_->optimize(graph);
  if (settings.freeze) {
    ir::FrozenGraph frozen = pipeline_->freeze(optimized);
    preparation_ = pipeline_->plan_preparation(frozen.preparation);
    frozen_inputs_ = std::move(frozen.weights);
    optimized = std::move(frozen.main);
  }
  main_ = pipeline_->plan_main(optimized, dumper);
  count(&Stats::fallback_ops, std::ssize(breaks));
}

CompiledGraph::~CompiledGraph() = default;

std::vector<Tensor> CompiledGraph::prepare(const std::vector<Tensor>& inputs, int threads) const {
  if (frozen_inputs_.empty()) return {};
  std::vector<Tensor> weights;
  weights.reserve(frozen_inputs_.size());
  for (const int position : frozen_inputs_) weights.push_back(inputs.at(position));
  Host host;
  Bindings none;
  return preparation_->run(std::move(weights), none, host, threads);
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

std::string to_string(const Report& report) {
  std::string text;
  for (const auto& [label, launches] : report.subgraphs) {
    text += fmt::format("{}: launches {}\n", label, join(launches, " "));
  }
  for (std::size_t i = 0; i < report.kernels.size(); ++i) {
    const Report::Kernel& kernel = report.kernels[i];
    text += fmt::format(
        "kernel {} (x{}): {}\n  {} ({})\n", i, kernel.launches, kernel.summary, kernel.config,
        kernel.configs_measured == 0 ? "cost model"
                                     : fmt::format("best of {} measured", kernel.configs_measured));
    for (const Origin& origin : kernel.origins) text += fmt::format("  for {}\n", origin);
  }
  for (const ir::Break& it : report.breaks) text += fmt::format("break at {}\n", it);
  return text;
}

}  // namespace tilestitch
