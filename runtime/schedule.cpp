#include "runtime/schedule.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/number.h"

namespace tilestitch {
namespace {

constexpr std::size_t kMostLayouts = 256;

/// Gives equal lists of sizes one number, and counts from 0.
class Numbering {
 public:
  int of(Shape key) {
    return numbers_.try_emplace(std::move(key), std::ssize(numbers_)).first->second;
  }

 private:
  struct Less {
    bool operator()(const Shape& a, const Shape& b) const {
      return std::ranges::lexicographical_compare(
          a, b, [](const Sym& x, const Sym& y) { return std::is_lt(compare(x, y)); });
    }
  };

  std::map<Shape, int, Less> numbers_;
};

/// With a sixteenth to spare at most, so that nearby sizes share an arena's layout.
std::int64_t with_slack(std::int64_t bytes) {
  constexpr std::uint64_t kSteps = 16;
  const std::uint64_t step = std::bit_floor(static_cast<std::uint64_t>(bytes)) / kSteps;
  constexpr std::int64_t kHuge = std::int64_t{1} << 60;
  return step == 0 || bytes > kHuge ? bytes : round_up(bytes, static_cast<std::int64_t>(step));
}

}  // namespace

Schedule::Schedule(const Plan& plan) : plan_(plan), uses_(plan.buffers.size()), phases_(1) {
  int time = 0;
  touch(plan.inputs, time, time);
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    ++phases_.back().steps;
    if (const auto* subgraph = std::get_if<Plan::Subgraph>(&plan.steps[step])) {
      for (int round = time; const Plan::Launch& launch : subgraph->launches) {
        if (!launch.joins_previous) round = time;
        touch(launch.buffers, round, time++);
      }
      continue;
    }
    const auto& action = std::get<Plan::Action>(plan.steps[step]);
    touch(action.operands, time, time);
    if (!action.binds.empty()) phases_.push_back({.first_step = step + 1});
    touch(action.results, time, time);
    ++time;
  }
  touch(plan.inputs, time, time);
  touch(plan.outputs, time, time);
  for (const auto& [input, source] : plan.updates) {
    touch({source}, time, time);
    uses_[source].is_written_in_place |= source == plan.inputs[input];
  }
  find_kinds();
}

void Schedule::touch(const std::vector<int>& buffers, int since, int time) {
  for (const int buffer : buffers) {
    Use& use = uses_[buffer];
    std::vector<int>& born = phases_.back().buffers;
    if (use.phase < 0) {
      use = {.phase = static_cast<int>(phases_.size()) - 1,
             .slot = static_cast<int>(born.size()),
             .first_time = since,
             .is_temporary = plan_.buffers[buffer].storage == Plan::Buffer::Storage::arena};
      born.push_back(buffer);
    }
    use.last_time = time;
  }
}

bool Schedule::touches_update(const Plan::Launch& launch) const {
  return std::ranges::any_of(launch.buffers, [&](int it) { return uses_[it].is_written_in_place; });
}

void Schedule::find_kinds() {
  for (Phase& phase : phases_) {
    Numbering kinds;
    for (const int id : phase.buffers) {
      const Plan::Buffer& it = plan_.buffers[id];
      const Shape traits{bytes_of(it.dtype), uses_[id].is_temporary ? 1 : 0};
      uses_[id].kind = kinds.of(concatenated(concatenated(traits, it.shape), it.strides));
      if (uses_[id].kind == std::ssize(phase.examples)) phase.examples.push_back(id);
    }
  }
  for (const Plan::Step& step : plan_.steps) {
    std::vector<int>& found = launch_kinds_.emplace_back();
    const auto* subgraph = std::get_if<Plan::Subgraph>(&step);
    if (subgraph == nullptr) continue;
    Numbering kinds;
    for (const Plan::Launch& it : subgraph->launches)
      found.push_back(kinds.of(concatenated({it.kernel, touches_update(it) ? 1 : 0}, it.sizes)));
  }
}

std::shared_ptr<Schedule::Layout> Schedule::layout_for(std::size_t phase,
                                                       const Bindings& symbols) const {
  const std::scoped_lock lock(mutex_);
  auto& layouts = phases_[phase].layouts;
  if (const auto found = layouts.find(symbols); found != layouts.end()) return found->second;
  if (layouts.size() == kMostLayouts) layouts.erase(layouts.begin());
  return layouts.emplace(symbols, lay_out(phases_[phase], symbols)).first->second;
}

std::shared_ptr<Schedule::Layout> Schedule::lay_out(const Phase& phase,
                                                    const Bindings& symbols) const {
  for (const auto& [name, value] : symbols) {
    if (value < 0) fail("the size '{}' is {}, but cannot be negative", name, value);
  }
  auto layout = std::make_shared<Layout>();
  Sizes room;
  for (const int id : phase.examples) {
    const Plan::Buffer& buffer = plan_.buffers[id];
    auto& [shape, strides, bytes] = layout->buffers.emplace_back(
        Layout::Buffer{evaluate(buffer.shape, symbols), evaluate(buffer.strides, symbols)});
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
      fail("the shape {} is {}, but no size can be negative", buffer.shape, bracketed(shape));
    }
    if (uses_[id].is_temporary ||
        (buffer.storage == Plan::Buffer::Storage::input && !buffer.opaque))
      bytes = (span_of(to_shape(shape), to_shape(strides)) * bytes_of(buffer.dtype)).constant();
    const bool varies = !std::ranges::all_of(buffer.shape, &Sym::is_constant);
    room.push_back(!uses_[id].is_temporary ? 0 : varies ? with_slack(bytes) : bytes);
  }
  layout->arena = arena_for(phase, room);
  layout->first_step = phase.first_step;
  layout->subgraphs = std::vector<Layout::Subgraph>(phase.steps);
  return layout;
}

std::shared_ptr<const ArenaLayout> Schedule::arena_for(const Phase& phase,
                                                       const Sizes& room) const {
  if (const auto found = phase.arenas.find(room); found != phase.arenas.end()) return found->second;
  if (phase.arenas.size() == kMostLayouts) phase.arenas.erase(phase.arenas.begin());
  std::vector<Lifetime> temporaries;
  temporaries.reserve(phase.buffers.size());
  for (const int id : phase.buffers)
    temporaries.push_back({room[uses_[id].kind], uses_[id].first_time, uses_[id].last_time});
  return phase.arenas[room] = std::make_shared<const ArenaLayout>(lay_out_arena(temporaries));
}

}  // namespace tilestitch
