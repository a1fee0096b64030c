#include "compiler/fusion/horizontal.h"

#include <algorithm>
#include <span>

namespace tilestitch::fusion {
namespace {

bool have_common(const std::vector<int>& some, const std::vector<int>& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

}  // namespace

LaunchOrder::Access LaunchOrder::access_of(const Plan::Launch& launch, const Kernel& kernel) const {
  Access access{
      .reads = {},
      .writes = {},
      .keeps_its_turn = (kernel.anchor && (kernel.anchor->is_routed() || kernel.anchor->rule)) ||
                        std::ranges::any_of(kernel.instructions, can_fault)};
  for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
    const int buffer = launch.buffers[i];
    const bool is_written = kernel.buffers[i].role == Kernel::Buffer::Role::output;
    (is_written ? access.writes : access.reads).push_back(buffer);
    access.keeps_its_turn |=
        is_written && plan_.buffers[buffer].storage == Plan::Buffer::Storage::input;
  }
  return access;
}

void LaunchOrder::add(Plan::Subgraph& subgraph, Plan::Launch launch, const Kernel& kernel) {
  // Results that are made earlier take memory for longer.
  constexpr std::ptrdiff_t kFurthestMove = 8;
  std::vector<Plan::Launch>& launches = subgraph.launches;
  if (launches.empty()) accesses_.clear();
  const Access own = access_of(launch, kernel);
  const auto must_follow = [&](const Access& it) {
    return it.keeps_its_turn || have_common(it.writes, own.reads) ||
           have_common(it.writes, own.writes) || have_common(it.reads, own.writes);
  };
  const auto is_sibling = [&](const Access& it) { return have_common(it.reads, own.reads); };

  std::ptrdiff_t place = std::ssize(launches);
  const std::ptrdiff_t limit =
      own.keeps_its_turn ? place : std::max<std::ptrdiff_t>(place - kFurthestMove, 0);
  for (std::ptrdiff_t end = place, first = 0; end > limit && !launch.joins_previous; end = first) {
    for (first = end - 1; launches[first].joins_previous;) --first;
    const std::span round(accesses_.begin() + first, accesses_.begin() + end);
    if (std::ranges::any_of(round, must_follow)) break;
    launch.joins_previous =
        round.size() < Team::kMostJobs && std::ranges::any_of(round, is_sibling);
    if (launch.joins_previous) place = end;
  }
  launches.insert(launches.begin() + place, std::move(launch));
  accesses_.insert(accesses_.begin() + place, own);
}

int streamed_buffer(const Kernel& kernel, const Bindings& sizes) {
  constexpr std::int64_t kFewestElements = 1 << 14;
  const auto is_all_of = [&](int buffer, const Sym& count) {
    return kernel.buffers[buffer].elements == count && count.evaluate(sizes) >= kFewestElements;
  };
  if (is_anchored_on(kernel, ir::Op::packed_matmul)) {
    const bool waits =
        kernel.batch().empty() && kernel.row().extent().evaluate(sizes) <= kMostStreamingRows;
    return waits && !kernel.anchor.value().is_routed() ? kernel.anchor.value().operands[1].buffer
                                                       : Instruction::kNone;
  }
  const Stage& stage = kernel.stages.front();
  if (kernel.anchor || stage.loops.empty()) return Instruction::kNone;
  const Shape loops = concatenated(kernel.outer, stage.loops);
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind == Instruction::Kind::load && it.index == flatten_index(loops, extents_of(loops)) &&
        is_all_of(it.buffer, element_count(extents_of(loops))))
      return it.buffer;
  }
  return Instruction::kNone;
}

}  // namespace tilestitch::fusion
