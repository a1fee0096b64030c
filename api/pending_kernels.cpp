#include "api/pending_kernels.h"

#include "base/logging.h"
#include "base/text.h"

namespace tilestitch {

PendingKernels::PendingKernels(std::vector<fusion::PlannedKernel> kernels,
                               autotune::Circumstances circumstances, std::string name,
                               Report& report)
    : kernels_(std::move(kernels)),
      circumstances_(circumstances),
      name_(std::move(name)),
      report_(report),
      first_in_report_(static_cast<int>(report.kernels.size())) {
  report.kernels.resize(first_in_report_ + kernels_.size());
}

std::vector<ReadyKernel> PendingKernels::compile(const std::string& label,
                                                 const std::vector<int>& ids,
                                                 const codegen::KernelStore& store, Dump& dump) {
  const Stopwatch stopwatch;
  write_log(LogLevel::info, fmt::format("{}: compiling {} kernel(s)", label, ids.size()));
  const auto tune = [&] {
    std::vector<codegen::CpuSource> sources;
    for (const int id : ids) {
      sources.push_back(tuned_source(id, store));
      dump.write(fmt::format("{}{}.cpp", name_, reported_at(id)), sources.back().text);
    }
    return sources;
  };
  const auto sources = dump.stage("tune.txt", tune, [&](const auto& /*sources*/) {
    return join(ids, "\n", [&](int id) { return report_.kernels[reported_at(id)].config; });
  });
  auto ready = dump.stage(
      "compile.txt", [&] { return store.load(sources); },
      [&](const auto& /*kernels*/) { return to_string(store.target()); });
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Report::Kernel& described = report_.kernels[reported_at(ids[i])];
    ready[i].name = fmt::format("{} ({})", described.summary, described.config);
    ready[i].flops = flops_of(kernels_[ids[i]].kernel);
    ready[i].bytes = traffic_of(kernels_[ids[i]].kernel);
  }
  write_log(LogLevel::info, fmt::format("{}: compiled in {:.2f} s", label, stopwatch.seconds()));
  return ready;
}

codegen::CpuSource PendingKernels::tuned_source(int id, const codegen::KernelStore& store) {
  if (!tuner_) tuner_.emplace(kernels_, circumstances_, store);
  const fusion::PlannedKernel& planned = kernels_[id];
  const auto [config, measured] = tuner_->choose(id);
  codegen::CpuSource source = codegen::emit_cpu(planned.kernel, config, store.target());
  report_.kernels[reported_at(id)] = {
      summary_of(planned.kernel), to_string(config), measured,
      planned.launches,           source.text,       planned.origins};
  return source;
}

}  // namespace tilestitch
