#include "driver/seed.h"

#include <random>

#include "base/locks.h"
#include "tilestitch/operators.h"

namespace tilestitch {
namespace {

struct Seeds {
  Mutex mutex;
  std::mt19937_64 generator{std::random_device()()};
};

Seeds& seeds() {
  static auto* const instance = new Seeds;  // Never destroyed: calls may outlast main().
  return *instance;
}

}  // namespace

void manual_seed(std::uint64_t seed) {
  const std::scoped_lock lock(seeds().mutex);
  seeds().generator.seed(seed);
}

Tensor detail::draw_seed() {
  const std::scoped_lock lock(seeds().mutex);
  return Tensor::from({}, Sizes{static_cast<std::int64_t>(seeds().generator())});
}

}  // namespace tilestitch
