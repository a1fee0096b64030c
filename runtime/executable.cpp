#include "runtime/executable.h"

#include <algorithm>
#include <set>

#include "runtime/backend.h"
#include "runtime/cuda/replays.h"

namespace tilestitch {

Executable::Executable(Plan plan, Loader loader, LaunchOptions options,
                       std::vector<std::unique_ptr<Executable>> bodies)
    : plan_(std::move(plan)),
      schedule_(plan_),
      loader_(std::move(loader)),
      launch_options_(options),
      bodies_(std::move(bodies)),
      kernels_(plan_.kernels) {
  for (Plan::Buffer& buffer : plan_.buffers) {
    if (buffer.storage == Plan::Buffer::Storage::constant)
      buffer.data = kept_on(device(), buffer.data);
  }
}

void Executable::load_all() const {
  for (const Plan::Step& step : plan_.steps) {
    if (const auto* subgraph = std::get_if<Plan::Subgraph>(&step)) load(*subgraph);
  }
  for (const auto& body : bodies_) body->load_all();
}

std::vector<int> Executable::missing_kernels(const Plan::Subgraph& subgraph) const {
  const std::scoped_lock lock(mutex_);
  std::set<int> missing;
  for (const Plan::Launch& launch : subgraph.launches) {
    if (kernels_[launch.kernel].code.code == nullptr) missing.insert(launch.kernel);
  }
  return {missing.begin(), missing.end()};
}

void Executable::load(const Plan::Subgraph& subgraph) const {
  if (missing_kernels(subgraph).empty()) return;
  const std::scoped_lock turn(loading_);
  const std::vector<int> missing = missing_kernels(subgraph);
  if (missing.empty()) return;
  std::vector<ReadyKernel> loaded = loader_(subgraph.label, missing);
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < missing.size(); ++i) kernels_[missing[i]] = std::move(loaded[i]);
}

void Executable::make_ready(std::size_t step, Schedule::Layout::Subgraph& sized,
                            const Bindings& symbols) const {
  const auto& subgraph = std::get<Plan::Subgraph>(plan_.steps[step]);
  load(subgraph);
  const std::scoped_lock lock(mutex_);
  if (sized.is_ready) return;
  sized.kinds.clear();
  sized.kind_of_launch = schedule_.kinds_of_launches(step);
  for (std::size_t i = 0; i < subgraph.launches.size(); ++i) {
    if (sized.kind_of_launch[i] < std::ssize(sized.kinds)) continue;
    const Plan::Launch& launch = subgraph.launches[i];
    Sizes sizes = evaluate(launch.sizes, symbols);
    const auto division = evaluate(kernels_[launch.kernel].division, bind_size_parameters(sizes));
    sized.kinds.push_back({std::move(sizes), division, schedule_.touches_update(launch)});
    sized.scratch_bytes = std::max(sized.scratch_bytes, division.scratch_bytes);
  }
  const auto can_fault = [](const auto& it) { return it.division.on_gpu.can_fault; };
  if (std::ranges::any_of(sized.kinds, can_fault)) sized.scratch_bytes += sizeof(Fault);
  if (launch_options_.replays) sized.replays = std::make_shared<cuda::Replays>();
  sized.is_ready = true;
}

}  // namespace tilestitch
