#include "runtime/arena_pool.h"

#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

namespace tilestitch {
namespace {

constexpr int kIdleSeconds = 3;

/// A block that served much smaller requests would never be idle for long.
bool suits(const Arena::Block& block, std::int64_t bytes) {
  constexpr std::int64_t kMostOversize = 4;
  return block.bytes <= ArenaPool::kKeptBytes / kMostOversize ||
         block.bytes / kMostOversize <= bytes;
}

}  // namespace

ArenaPool::Block ArenaPool::take(std::int64_t bytes) {
  Block found;
  {
    const std::scoped_lock lock(mutex_);
    ++requests_;
    // With no block large enough, the nearest is replaced, so growing sizes leave no trail.
    const auto misfit = [&](const Idle& it) {
      return std::tuple(!suits(it.block, bytes), it.block.bytes < bytes,
                        std::abs(it.block.bytes - bytes), -it.since_request);
    };
    const auto best = std::ranges::min_element(idle_, {}, misfit);
    if (best == idle_.end() || !suits(best->block, bytes)) return {};
    found = std::move(best->block);
    idle_bytes_ -= found.bytes;
    idle_.erase(best);
  }
  return found.bytes >= bytes ? std::move(found) : Block{};
}

void ArenaPool::give_back(Block block) {
  std::vector<Block> stale;
  const std::scoped_lock lock(mutex_);
  idle_bytes_ += block.bytes;
  idle_.push_back({std::move(block), requests_});
  stale = extract_stale();
  if (idle_bytes_ <= kKeptBytes || aged_in_ == getpid()) return;
  try {
    std::thread([this] { age_every_second(); }).detach();
    aged_in_ = getpid();
  } catch (const std::system_error&) {
    return;  // The process has no thread to spare. The next call tries again.
  }
}

void ArenaPool::clear() {
  std::vector<Idle> all;
  const std::scoped_lock lock(mutex_);
  all.swap(idle_);
  idle_bytes_ = 0;
}

std::vector<ArenaPool::Block> ArenaPool::extract_stale() {
  std::vector<Block> stale;
  while (idle_bytes_ > kKeptBytes) {
    Idle& oldest = idle_.front();
    if (oldest.seconds < kIdleSeconds && requests_ - oldest.since_request < kIdleRequests) break;
    idle_bytes_ -= oldest.block.bytes;
    stale.push_back(std::move(oldest.block));
    idle_.erase(idle_.begin());
  }
  return stale;
}

void ArenaPool::age_every_second() {
  for (bool has_surplus = true; has_surplus;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::vector<Block> stale;
    const std::scoped_lock lock(mutex_);
    for (Idle& it : idle_) ++it.seconds;
    stale = extract_stale();
    has_surplus = idle_bytes_ > kKeptBytes;
    if (!has_surplus) aged_in_ = 0;
  }
}

}  // namespace tilestitch
