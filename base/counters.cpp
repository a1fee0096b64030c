#include "base/counters.h"

#include "base/locks.h"

namespace tilestitch {
namespace {

Mutex totals_mutex;
Stats totals;

}  // namespace

void count(std::int64_t Stats::* counter, std::int64_t amount) {
  const std::scoped_lock lock(totals_mutex);
  totals.*counter += amount;
}

Stats stats() {
  const std::scoped_lock lock(totals_mutex);
  return totals;
}

}  // namespace tilestitch
