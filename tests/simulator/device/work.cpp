#include "device/work.h"

#include <chrono>
#include <unordered_map>
#include <unordered_set>

namespace simulator {
namespace {

const Work* running = nullptr;
u64 last_serial = 0;

/// The goal and all that it waits for, less what is done.
std::vector<WorkRef> pending_for(const WorkRef& goal) {
  if (!goal || goal->is_done) return {};
  std::vector<WorkRef> found = {goal};
  std::unordered_set<const Work*> seen = {goal.get()};
  for (size_t i = 0; i < found.size(); ++i) {
    const Work& work = *found[i];
    for (const WorkRef& before : work.after) {
      if (!before->is_done && seen.insert(before.get()).second) found.push_back(before);
    }
  }
  return found;
}

void run(Work& work) {
  for (const WorkRef& before : work.after) {
    work.finished_at = std::max(work.finished_at, before->finished_at);
  }
  const bool is_broken = work.gpu != nullptr && work.gpu->sticky_error != CUDA_SUCCESS;
  running = &work;
  try {
    if (work.task.run && (!is_broken || work.task.survives_errors)) {
      work.finished_at += work.task.run();
    }
  } catch (const Violation& violation) {
    report(join(work.task.name, ": ", violation.text));
    if (work.gpu) work.gpu->sticky_error = violation.code;
  }
  running = nullptr;
  work.is_done = true;
  work.after.clear();
  work.task = {};
}

/// Seed 0 takes the newest, which is the order that a missing dependency is least likely to
/// survive.
Work* take_next(std::vector<Work*>& ready) {
  const auto by_serial = [](const Work* a, const Work* b) { return a->serial < b->serial; };
  const auto chosen = machine().seed == 0 ? std::max_element(ready.begin(), ready.end(), by_serial)
                                          : ready.begin() + machine().random() % ready.size();
  Work* work = *chosen;
  ready.erase(chosen);
  return work;
}

Progress diagnose(const std::vector<WorkRef>& pending) {
  bool awaits_peer = false;
  for (const WorkRef& work : pending) {
    if (work->missing_peers == 0) continue;
    if (work->is_hopeless) return Progress::deadlocked;
    awaits_peer = true;
  }
  return awaits_peer ? Progress::awaits_peer : Progress::deadlocked;
}

}  // namespace

WorkRef submit(Task task, std::vector<WorkRef> after, Gpu* gpu, u64 stream) {
  std::erase(after, nullptr);
  auto work = std::make_shared<Work>(
      Work{.task = std::move(task), .after = std::move(after), .gpu = gpu, .stream = stream});
  work->serial = ++last_serial;
  if (work->task.on_submit) work->task.on_submit(work);
  return work;
}

Progress advance(const WorkRef& goal) {
  struct Node {
    int blockers = 0;
    std::vector<Work*> followers;
  };
  const std::vector<WorkRef> pending = pending_for(goal);
  std::unordered_map<Work*, Node> nodes;
  std::vector<Work*> ready;
  for (const WorkRef& work : pending) {
    int blockers = work->missing_peers;
    for (const WorkRef& before : work->after) {
      if (before->is_done) continue;
      nodes[before.get()].followers.push_back(work.get());
      ++blockers;
    }
    nodes[work.get()].blockers = blockers;
    if (blockers == 0) ready.push_back(work.get());
  }
  while (!ready.empty()) {
    Work* work = take_next(ready);
    run(*work);
    for (Work* follower : nodes[work].followers) {
      if (--nodes[follower].blockers == 0) ready.push_back(follower);
    }
  }
  return !goal || goal->is_done ? Progress::done : diagnose(pending);
}

void finish(const WorkRef& goal) {
  const WorkRef held = goal;  // NOLINT(performance-*): other threads may replace the original.
  const std::chrono::duration<double> patience(machine().patience_seconds);
  for (Progress progress = advance(held); progress != Progress::done; progress = advance(held)) {
    if (progress == Progress::deadlocked) {
      fail(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: the stream waits for a collective that can't end");
    }
    if (machine().changed.wait_for(machine().mutex, patience) == std::cv_status::timeout) {
      fail(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: a peer has not joined a collective in time");
    }
  }
}

bool poll(const WorkRef& goal) {
  if (!goal || goal->is_done) return true;
  if (goal->was_polled) return advance(goal) == Progress::done;
  goal->was_polled = true;
  return false;
}

const Work* running_work() { return running; }

bool precedes(const Work& earlier, const WorkRef& later) {
  if (earlier.stream != 0 && earlier.stream == later->stream) return earlier.serial < later->serial;
  return std::ranges::any_of(pending_for(later),
                             [&](const WorkRef& work) { return work.get() == &earlier; });
}

}  // namespace simulator
