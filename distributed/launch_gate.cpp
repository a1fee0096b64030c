#include "distributed/launch_gate.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/comm/waiting.h"

namespace tilestitch::detail {
namespace {

template <class IsDone>
void await_ranks(std::chrono::seconds timeout, const IsDone& is_done) {
  if (!wait_until(Deadline::clock::now() + timeout, is_done, [] {}))
    fail<Error>("timed out: another rank has not joined it in {} s", timeout.count());
}

}  // namespace

class LaunchGate::GatedGroup : public Group {
 public:
  GatedGroup(std::shared_ptr<Group> group, LaunchGate& gate, std::size_t local,
             std::chrono::seconds timeout)
      : group_(std::move(group)), gate_(gate), local_(local), timeout_(timeout) {}

  std::int64_t size() const override { return group_->size(); }
  bool can_reduce(Combiner combiner, DType dtype) const override {
    return group_->can_reduce(combiner, dtype);
  }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    gate_.enter(local_, exchange.mesh_axis, timeout_);
    std::unique_ptr<Transfer> transfer = group_->start(exchange, operand, result);
    gate_.exit(local_, timeout_);
    return transfer;
  }

 private:
  std::shared_ptr<Group> group_;
  LaunchGate& gate_;
  std::size_t local_;
  std::chrono::seconds timeout_;
};

LaunchGate::LaunchGate(std::vector<Sizes> coordinates) {
  for (Sizes& it : coordinates) ranks_.emplace_back().coordinate = std::move(it);
}

LaunchGate::Groups LaunchGate::before(Groups groups, std::size_t local,
                                      std::chrono::seconds timeout) {
  for (auto& it : groups) it = std::make_shared<GatedGroup>(it, *this, local, timeout);
  return groups;
}

void LaunchGate::leave(std::size_t local) {
  const std::scoped_lock lock(mutex_);
  ranks_[local].has_left = true;
  admit();
}

void LaunchGate::enter(std::size_t local, std::size_t axis, std::chrono::seconds timeout) {
  {
    const std::scoped_lock lock(mutex_);
    ranks_[local].axis = axis;
    admit();
  }
  await_ranks(timeout, [&] { return ranks_[local].is_admitted.load(); });
}

void LaunchGate::exit(std::size_t local, std::chrono::seconds timeout) {
  {
    const std::scoped_lock lock(mutex_);
    ranks_[local].axis.reset();
    ranks_[local].is_admitted = false;
    --admitted_;
  }
  await_ranks(timeout, [&] { return admitted_ == 0; });
}

/// Ranks skip collectives whose operands are empty, so some may have to stay for a later round.
void LaunchGate::admit() {
  if (std::ranges::any_of(ranks_, [](const Rank& it) { return !it.axis && !it.has_left; })) return;
  for (Rank& rank : ranks_) {
    if (!rank.axis) continue;
    const std::size_t axis = *rank.axis;
    const auto is_awaited = [&](const Rank& other) {
      Sizes moved = other.coordinate;
      moved[axis] = rank.coordinate[axis];
      return moved == rank.coordinate && other.axis != axis;
    };
    if (std::ranges::any_of(ranks_, is_awaited)) continue;
    ++admitted_;
    rank.is_admitted = true;
  }
}

}  // namespace tilestitch::detail
