// One cache, and real processes that race on it, die on it, or find it full.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "runtime/cache/disk_cache.h"
#include "tests/support/child.h"
#include "tests/support/harness.h"
#include "tilestitch/log.h"
#include "tilestitch/stats.h"

namespace tilestitch::test {
namespace {

/// Runs a program of two kernels, and returns how many sources that compiled.
std::int64_t compile_and_check(const std::string& cache, Tune tune) {
  Graph graph;
  const ir::Value x = input(graph, {192, 192});
  graph.outputs = {ops::reduce(Op::add, ops::matmul(x, x), {1}, false)};
  const std::int64_t before = stats().kernels_compiled;
  const CompiledGraph compiled(graph, resolve({.tune = tune, .threads = 1, .cache_dir = cache}));
  const Tensor twos = Tensor::from({192, 192}, std::vector<float>(std::size_t{192} * 192, 2));
  const bool is_right =
      run(compiled, {twos})[0].to_vector() == std::vector<float>(192, 4 * 192 * 192);
  return is_right ? stats().kernels_compiled - before : kFailed;
}

}  // namespace

TEST_CASE("racing processes compile and tune each kernel once") {
  const TemporaryFolder cache;
  std::vector<pid_t> children(16);
  for (pid_t& child : children)
    child = spawn([&] { return compile_and_check(cache.path(), Tune::quick); });
  int compiled = 0;
  for (const pid_t child : children) compiled += status_of(child);
  const auto is_object = [](const std::string& path) { return path.ends_with(".object"); };
  CHECK(compiled == std::ranges::count_if(cache.files(), is_object));
  CHECK(compiled > 2);  // Candidates too.
  CHECK(compiled <= 2 * 5);
}

TEST_CASE("a writer that is killed leaves a whole entry, and no claim") {
  const TemporaryFolder folder;
  const DiskCache cache(resolve({.cache_dir = folder.path()}));
  const Digest key = digest({"key"});
  const std::string content(1 << 20, 'x');
  cache.write(key, EntryKind::object, content);
  std::minstd_rand random(1);
  for (int round = 0; round < 30; ++round) {
    const pid_t child = spawn([&]() -> std::int64_t {
      const Claim claim = cache.claim(key);
      for (;;) cache.write(key, EntryKind::object, content);
    });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    kill(child, SIGKILL);
    status_of(child);
    CHECK((text_of(cache.read(key, EntryKind::object)) == content));
    CHECK(Claim(folder.path() + "/claims", key, {}).is_held());
  }
}

TEST_CASE("a disk that takes no more costs one warning") {
  const TemporaryFolder cache;
  const pid_t child = spawn([&]() -> std::int64_t {
    const rlimit limit{100, 100};
    if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &limit) != 0)
      return kFailed;
    int warnings = 0;
    set_log_sink([&](LogLevel level, const auto& /*message*/) {
      warnings += level == LogLevel::warning ? 1 : 0;
    });
    return compile_and_check(cache.path(), Tune::off) == 2 ? warnings : kFailed;
  });
  CHECK(status_of(child) == 1);
  CHECK(cache.files() == std::vector{cache.path() + "/claims"});
}

}  // namespace tilestitch::test
