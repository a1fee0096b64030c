#include "libraries/clique.h"

#include <chrono>
#include <utility>

namespace simulator {

void Clique::join_as(int rank, Gpu& gpu) {
  if (ranks_[rank].gpu) refuse(ncclInvalidUsage, "rank ", rank, " joins twice");
  if (std::ranges::find(ranks_, &gpu, &Rank::gpu) != ranks_.end()) {
    fail_all(ncclInvalidUsage, join("two ranks are on GPU ", gpu.ordinal));
  }
  ranks_[rank].gpu = &gpu;
  ++joined_;
  machine().changed.notify_all();
}

ncclResult_t Clique::status(int rank) {
  take_injected_error(ranks_[rank]);
  if (ranks_[rank].error != ncclSuccess) return ranks_[rank].error;
  return joined_ < size() ? ncclInProgress : ncclSuccess;
}

void Clique::take_injected_error(Rank& rank) {
  const int injected = std::exchange(machine().injected_nccl_errors[rank.gpu->ordinal], 0);
  if (injected == 0) return;
  rank.error = ncclResult_t(injected);
  last_error_ = "an injected error";
  give_up();
}

void Clique::post(const Part& part, const WorkRef& work, size_t own_dependencies) {
  Rank& rank = ranks_[part.rank];
  const Posted posted = {part, work, own_dependencies};
  std::erase_if(rank.unfinished, [](const Posted& old) { return old.work->is_done; });
  rank.unfinished.push_back(posted);
  ++work->missing_peers;
  take_injected_error(rank);
  if (is_broken_) return give_up();
  if (part.kind == Collective::send) {
    rank.sends[part.peer].push_back(posted);
    match({&rank.sends[part.peer], &ranks_[part.peer].receives[part.rank]});
  } else if (part.kind == Collective::receive) {
    rank.receives[part.peer].push_back(posted);
    match({&ranks_[part.peer].sends[part.rank], &rank.receives[part.peer]});
  } else {
    rank.collectives.push_back(posted);
    std::vector<Queue*> queues;
    queues.reserve(ranks_.size());
    for (Rank& each : ranks_) queues.push_back(&each.collectives);
    match(queues);
  }
}

/// The exchange comes after all that any rank had queued before, and each rank's work after it.
void Clique::match(const std::vector<Queue*>& queues) {
  if (std::ranges::any_of(queues, [](const Queue* queue) { return queue->empty(); })) return;
  std::vector<Part> parts;
  std::vector<WorkRef> after;
  for (const Queue* queue : queues) {
    const auto& [part, work, own_dependencies] = queue->front();
    parts.push_back(part);
    after.insert(after.end(), work->after.begin(), work->after.begin() + i64(own_dependencies));
    if (agree(parts[0], part)) continue;
    return fail_all(ncclInvalidUsage,
                    join("the ranks disagree: rank ", parts[0].rank, " calls ", parts[0].describe(),
                         " where rank ", part.rank, " calls ", part.describe()));
  }
  const WorkRef exchanged =
      submit({parts[0].describe(), [parts] { return exchange(parts); }}, after, nullptr);
  for (Queue* queue : queues) {
    queue->front().work->after.push_back(exchanged);
    --queue->front().work->missing_peers;
    queue->pop_front();
  }
  machine().changed.notify_all();
}

void Clique::fail_all(ncclResult_t error, const std::string& why) {
  last_error_ = why;
  report("NCCL: " + why);
  for (Rank& rank : ranks_) rank.error = error;
  give_up();
}

void Clique::give_up() {
  is_broken_ = true;
  for (Rank& rank : ranks_) {
    for (const Posted& posted : rank.unfinished) posted.work->is_hopeless = true;
  }
  machine().changed.notify_all();
}

bool Clique::awaits_a_launch() const {
  const auto has_any = [](const auto& by_peer) { return !by_peer.second.empty(); };
  return !is_broken_ && std::ranges::any_of(ranks_, [&](const Rank& it) {
    return !it.collectives.empty() || std::ranges::any_of(it.receives, has_any);
  });
}

bool Clique::is_stuck(int rank) const {
  return std::ranges::any_of(ranks_[rank].unfinished,
                             [](const Posted& it) { return advance(it.work) != Progress::done; });
}

void Clique::leave(int rank) {
  for (const Posted& posted : std::vector(ranks_[rank].unfinished)) finish(posted.work);
  ++left_;
  machine().changed.notify_all();
  const std::chrono::duration<double> patience(machine().patience_seconds);
  if (!machine().changed.wait_for(machine().mutex, patience, [&] { return left_ == size(); }))
    refuse(ncclSystemError, "deadlock: a peer has not destroyed its communicator in time");
}

void Clique::abort(int rank) {
  give_up();
  for (const auto& [part, work, own_dependencies] : std::exchange(ranks_[rank].unfinished, {})) {
    // What could have finished by now has, so that peers which are only slower lose nothing.
    if (advance(work) == Progress::done) continue;
    for (size_t i = own_dependencies; i < work->after.size(); ++i) {
      work->after[i]->missing_peers = 1;
      work->after[i]->is_hopeless = true;
    }
    work->after.resize(own_dependencies);
    work->missing_peers = 0;
  }
}

}  // namespace simulator
