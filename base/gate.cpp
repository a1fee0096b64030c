#include "base/gate.h"

#include "base/backoff.h"

namespace tilestitch {
namespace {

template <class Condition>
bool wait_until(const Condition& holds, Gate::Patience patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (const Backoff backoff; !holds(); backoff.sleep()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

}  // namespace

bool Gate::is_open_to_me() const {
  const std::thread::id closer = closer_;
  return closer == std::thread::id() || closer == std::this_thread::get_id();
}

bool Gate::enter(Patience patience) {
  for (;;) {
    // This counts before it looks, and close() marks before it counts, so one sees the other.
    ++inside_;
    if (is_open_to_me()) return true;
    --inside_;
    if (!wait_until([&] { return is_open_to_me(); }, patience)) return false;
  }
}

void Gate::close(Patience patience) {
  const auto take = [&] {
    std::thread::id nobody;
    return closer_.compare_exchange_strong(nobody, std::this_thread::get_id()) || is_open_to_me();
  };
  if (wait_until(take, patience)) wait_until([&] { return inside_ <= 0; }, patience);
}

void Gate::reset() {
  inside_ = 0;
  open();
}

}  // namespace tilestitch
