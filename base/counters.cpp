#include "base/counters.h"

#include <mutex>

namespace tilestitch {
namespace {

std::mutex totals_mutex;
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
