#include <unistd.h>

#include <atomic>
#include <cmath>
#include <latch>
#include <thread>

#include "base/interruption.h"
#include "frontends/cpp/recompile_monitor.h"
#include "runtime/cpu/threads.h"
#include "tests/support/child.h"
#include "tests/support/public.h"

namespace tilestitch::test {
namespace {

Value total_of_square(const Value& x) { return sum(matmul(x, x), {0, 1}); }

template <class Function>
bool is_right(const Function& total, int size, int value) {
  const Tensor x = filled({size, size}, static_cast<float>(value));
  return total(x).data()[0] == std::pow(size, 3) * value * value;
}

/// How many of the threads return false. They start together.
int failures_among(int count, const std::function<bool(int)>& body) {
  std::atomic<int> failures{0};
  std::latch start(count);
  std::vector<std::jthread> threads(count);
  for (int t = 0; t < count; ++t) {
    threads[t] = std::jthread([&, t] {
      start.arrive_and_wait();
      failures += body(t) ? 0 : 1;
    });
  }
  threads.clear();
  return failures;
}

}  // namespace

TEST_CASE("16 threads may race to the first call, which traces once") {
  std::atomic<int> traces{0};
  const auto counted = [&](const Value& x) {
    ++traces;
    return total_of_square(x);
  };
  const auto fixed = jit(counted, options());
  const auto flexible = jit(counted, options(), symbolic());
  const int failures = failures_among(16, [&](int t) {
    bool all_right = true;
    for (int i = 0; i < 30; ++i) {
      const int size = t % 2 == 0 ? 128 : 64;
      all_right &= is_right(fixed, size, 1 << t);
      all_right &= is_right(flexible, 2 + t + i, 2);
    }
    return all_right;
  });
  CHECK(failures == 0);
  CHECK(traces == 3);
}

TEST_CASE("16 threads may share a loaded program, or a sharded function") {
  const TemporaryFolder folder;
  const Tensor weight = filled({96, 256}, 1);
  const auto layer = [&](const Value& x) { return matmul(x, weight); };
  save(folder.path() + "/a.tsg", trace(layer, {}, filled({8, 96}, 0)));
  const Program loaded = load(folder.path() + "/a.tsg", options());
  const auto sharded = spmd(layer, Mesh({2}), {.inputs = {{Shard{0}}}}, options());
  const int failures = failures_among(16, [&](int t) {
    const Tensor x = filled({8, 96}, static_cast<float>(t));
    const Floats expected(std::size_t{8} * 256, static_cast<float>(96 * t));
    return loaded(x)[0].to_vector() == expected && sharded(x)[0].full().to_vector() == expected;
  });
  CHECK(failures == 0);
}

TEST_CASE("a child may call and compile, whatever other threads were doing at the fork") {
  const auto total = jit(total_of_square, options());
  REQUIRE(is_right(total, 128, 1));
  std::atomic<int> newest{3};
  std::atomic<bool> is_done{false};
  const auto keep_forking = [&] {
    bool all_right = true;
    for (int round = 0; round < 200 && all_right; ++round) {
      all_right = holds_in_child([&] {
        alarm(120);
        return is_right(total, 128, 2) && is_right(total, 2, 2) &&
               (round % 40 != 0 || is_right(total, newest, 1));
      });
    }
    is_done = true;
    return all_right;
  };
  REQUIRE(is_right(total, 2, 1));
  const int failures = failures_among(4, [&](int t) {
    if (t == 0) return keep_forking();
    bool all_right = true;
    while (!is_done) {
      const bool grows = t == 1 && newest < 30;
      if (grows) ++newest;
      all_right &= is_right(total, grows ? newest.load() : 2, 1);
    }
    return all_right;
  });
  CHECK(failures == 0);
}

TEST_CASE("after an interrupted first call, the next one finishes its work") {
  const TemporaryFolder cache;
  const auto total = jit(total_of_square, {.tune = Tune::full, .cache_dir = cache.path()});
  static const std::int64_t compiled_before = stats().kernels_compiled;
  set_interruption_poll([] {
    if (stats().kernels_compiled > compiled_before) throw std::range_error("stop");
  });
  check_throws<std::range_error>([&] { is_right(total, 256, 1); }, {"stop"});
  set_interruption_poll(nullptr);
  CHECK(is_right(total, 256, 1));
}

TEST_CASE("an interruption stops a team between tasks, unless the work must be whole") {
  set_interruption_poll([] { throw std::range_error("stop"); });
  for (const int threads : {1, usable_threads(0)}) {
    Team team(threads);
    std::atomic<std::int64_t> done{0};
    const auto nap = [&](int /*member*/, std::int64_t first, std::int64_t last) {
      std::this_thread::sleep_for(std::chrono::milliseconds(last - first));
      done += last - first;
    };
    constexpr std::int64_t kHours = 10'000'000;
    check_throws<std::range_error>([&] { team.run(kHours, 1, nap); }, {"stop"});
    done = 0;
    team.run(std::int64_t{150} * threads, 1, nap, Interruptible::no);
    CHECK(done == 150 * threads);
  }
  set_interruption_poll(nullptr);
}

TEST_CASE("a flood of shapes keeps the latest versions, and gets one warning") {
  Names warnings;
  Options logged = options();
  logged.log = [&](LogLevel level, const std::string& text) {
    if (level == LogLevel::warning) warnings.push_back(text);
  };
  int traces = 0;
  const auto twice = jit(
      [&](const Value& x, const Value& /*unused*/) {
        ++traces;
        return std::vector{x + x};
      },
      logged);
  const auto call = [&](std::int64_t size) {
    return twice(floats({4}), Tensor::empty({2, size}))[0].to_vector();
  };
  const auto most = static_cast<int>(kMostVersions);
  for (int size = 2; size <= most + 10; ++size) {
    CHECK(call(size) == call(1));
  }
  CHECK(traces == most + 10);
  call(most + 10);
  CHECK(traces == most + 10);
  CHECK(call(2) == Floats{8});
  CHECK(traces == most + 11);
  REQUIRE(warnings.size() == 1);
  CHECK(mentions(warnings[0], "dim 1 of tensor argument 1 keeps changing"));
}

}  // namespace tilestitch::test
