#include "runtime/schedule.h"

#include <algorithm>

#include "base/check.h"
#include "base/number.h"

namespace tilestitch {
namespace {

constexpr std::size_t kMostLayouts = 256;

}  // namespace

Schedule::Schedule(const Plan& plan) : plan_(plan), uses_(plan.buffers.size()), phases_(1) {
  int time = 0;
  touch(plan.inputs, time);
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    ++phases_.back().steps;
    if (const auto* subgraph = std::get_if<Plan::Subgraph>(&plan.steps[step])) {
      for (const Plan::Launch& launch : subgraph->launches) touch(launch.buffers, time++);
      continue;
    }
    const auto& action = std::get<Plan::Action>(plan.steps[step]);
    touch(action.operands, time);
    if (!action.binds.empty()) phases_.push_back({.first_step = step + 1});
    touch(action.results, time++);
  }
  touch(plan.inputs, time);
  touch(plan.outputs, time);
  for (const auto& [input, source] : plan.updates) {
    touch({source}, time);
    uses_[source].is_written_in_place |= source == plan.inputs[input];
  }
}

void Schedule::touch(const std::vector<int>& buffers, int time) {
  for (const int buffer : buffers) {
    Use& use = uses_[buffer];
    std::vector<int>& born = phases_.back().buffers;
    if (use.phase < 0) {
      use = {static_cast<int>(phases_.size()) - 1, static_cast<int>(born.size()), time};
      born.push_back(buffer);
    }
    use.last_time = time;
  }
}

std::shared_ptr<Schedule::Layout> Schedule::layout_for(std::size_t phase,
                                                       const Bindings& symbols) const {
  const std::scoped_lock lock(mutex_);
  auto& layouts = phases_[phase].layouts;
  if (const auto found = layouts.find(symbols); found != layouts.end()) return found->second;
  if (layouts.size() == kMostLayouts) layouts.clear();  // They are cheap to make again.
  return layouts.emplace(symbols, lay_out(phases_[phase], symbols)).first->second;
}

std::shared_ptr<Schedule::Layout> Schedule::lay_out(const Phase& phase,
                                                    const Bindings& symbols) const {
  for (const auto& [name, value] : symbols) {
    if (value < 0) fail("the size '{}' is {}, but cannot be negative", name, value);
  }
  auto layout = std::make_shared<Layout>();
  std::vector<Lifetime> temporaries;
  for (const int id : phase.buffers) {
    const Plan::Buffer& buffer = plan_.buffers[id];
    const auto& [shape, strides] = layout->buffers.emplace_back(
        Layout::Buffer{evaluate(buffer.shape, symbols), evaluate(buffer.strides, symbols)});
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
      fail("the shape {} is {}, but no size can be negative", buffer.shape, bracketed(shape));
    }
    const Sym elements = buffer.storage == Plan::Buffer::Storage::arena
                             ? span_of(to_shape(shape), to_shape(strides))
                             : 0;
    temporaries.push_back({(elements * bytes_of(buffer.dtype)).constant(), uses_[id].first_time,
                           uses_[id].last_time});
  }
  layout->arena = lay_out_arena(temporaries);
  layout->first_step = phase.first_step;
  layout->subgraphs = std::vector<Layout::Subgraph>(phase.steps);
  return layout;
}

}  // namespace tilestitch
