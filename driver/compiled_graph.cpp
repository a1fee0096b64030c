#include "driver/compiled_graph.h"

#include <map>

#include "base/check.h"
#include "base/counters.h"
#include "base/logging.h"
#include "driver/compilation.h"
#include "driver/recorder.h"
#include "runtime/backend.h"
#include "runtime/memory.h"

namespace tilestitch {

CompiledGraph::CompiledGraph(const ir::Graph& graph, const Settings& settings, const Dumper& dumper,
                             const std::optional<PlanCache::Stored>& chosen)
    : breaks_(ir::breaks_of(graph)) {
  if (settings.fallback == Policy::error && !breaks_.empty()) {
    fail("fallback is 'error', but {} operator(s) cannot be lowered:\n  {}", breaks_.size(),
         join(breaks_, "\n  "));
  }
  for (const ir::Break& it : breaks_) {
    write_log(LogLevel::info, fmt::format("break at {}", it), settings.log);
  }
  compilation_ = std::make_unique<Compilation>(graph, settings, dumper, std::nullopt, chosen);
  if (!settings.record.empty()) {
    recorder_ = std::make_unique<Recorder>(graph, compilation_->family(), settings);
  }
  launch_options_ = {compilation_->metadata().target.device, settings.cuda_graphs};
  main_ = executable_for(0);
  std::map<int, std::shared_ptr<const Executable>> shared;
  for (const SourceModule::Preparation& it : compilation_->module().preparations) {
    if (!shared.contains(it.part)) shared[it.part] = executable_for(it.part);
    preparations_.push_back({it, shared[it.part]});
  }
  count(&Stats::fallback_ops, std::ssize(breaks_));
}

// The pool may be as large as it is for this program alone.
CompiledGraph::~CompiledGraph() { release_idle_arenas(); }

std::unique_ptr<Executable> CompiledGraph::executable_for(int part) const {
  const SourceModule::Part& planned = compilation_->module().parts[part];
  std::vector<std::unique_ptr<Executable>> bodies;
  bodies.reserve(planned.bodies.size());
  for (const int body : planned.bodies) bodies.push_back(executable_for(body));
  const auto loader = [this, part](const std::string& label, const std::vector<int>& ids) {
    return compilation_->load(part, label, ids);
  };
  return std::make_unique<Executable>(planned.plan, loader, launch_options_, std::move(bodies));
}

std::vector<Tensor> CompiledGraph::Preparation::run(std::vector<Tensor> given, int threads,
                                                    const std::vector<Tensor>& homes) const {
  Host host;
  host.result_device = executable->device();
  Bindings none;
  return backend_of(host.result_device).for_any_caller(host.result_device, [&] {
    return executable->run(std::move(given), none, host, usable_threads(threads), homes);
  });
}

std::vector<Tensor> CompiledGraph::run(std::vector<Tensor> inputs,
                                       const std::vector<Tensor>& prepared, Bindings& symbols,
                                       Host& host, int threads,
                                       const std::vector<Tensor>& homes) const {
  if (recorder_) recorder_->note(symbols);
  inputs.insert(inputs.end(), prepared.begin(), prepared.end());
  return main_->run(std::move(inputs), symbols, host, usable_threads(threads), homes);
}

BoundInputs CompiledGraph::bind(std::vector<Tensor> weights,
                                const std::vector<Tensor>& prepared) const {
  weights.insert(weights.end(), prepared.begin(), prepared.end());
  return {main_->plan(), device(), std::move(weights)};
}

std::vector<Tensor> CompiledGraph::run(std::vector<Tensor> inputs, const BoundInputs& bound,
                                       Bindings& symbols, Host& host, int threads,
                                       const std::vector<Tensor>& homes) const {
  if (recorder_) recorder_->note(symbols);
  return main_->run(std::move(inputs), symbols, host, usable_threads(threads), homes, &bound);
}

Report CompiledGraph::report() const {
  load_all();
  Report report = report_on(compilation_->module());
  report.breaks = breaks_;
  return report;
}

}  // namespace tilestitch
