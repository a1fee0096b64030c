#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "runtime/arena_layout.h"
#include "runtime/cpu/quotas.h"
#include "runtime/cpu/threads.h"
#include "runtime/guard_pages.h"
#include "tests/support/child.h"
#include "tests/support/harness.h"

namespace tilestitch::test {

TEST_CASE("temporaries share memory only when their lives do not meet") {
  std::mt19937 random(3);
  std::vector<Lifetime> lives(300);
  for (Lifetime& life : lives) {
    life.bytes = static_cast<std::int64_t>(random() % 5000) + 1;
    life.first_step = static_cast<int>(random() % 100);
    life.last_step = life.first_step + static_cast<int>(random() % 8);
  }
  const ArenaLayout layout = lay_out_arena(lives);
  int clashes = 0;
  for (std::size_t a = 0; a < lives.size(); ++a) {
    CHECK(layout.offsets[a] + lives[a].bytes <= layout.bytes);
    for (std::size_t b = 0; b < a; ++b) {
      const bool meet =
          lives[a].first_step <= lives[b].last_step && lives[b].first_step <= lives[a].last_step;
      const bool overlap = layout.offsets[a] < layout.offsets[b] + lives[b].bytes &&
                           layout.offsets[b] < layout.offsets[a] + lives[a].bytes;
      clashes += meet && overlap ? 1 : 0;
    }
  }
  CHECK(clashes == 0);
  CHECK(lay_out_arena({{640, 0, 1}, {640, 1, 2}, {640, 2, 3}, {640, 3, 4}}).bytes == 1280);
}

TEST_CASE("a team runs each task once, round after round") {
  Team team(usable_threads(0));
  int wrong = 0;
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::atomic<int>> runs(round % 50);
    team.run(std::ssize(runs), 1 + round % 3, [&](int, std::int64_t first, std::int64_t last) {
      for (auto task = first; task < last; ++task) ++runs[task];
    });
    for (const auto& count : runs) wrong += count == 1 ? 0 : 1;
    if (round % 100 == 0) team.dismiss();
  }
  CHECK(wrong == 0);
}

TEST_CASE("the tightest limits of a cgroup and its ancestors count") {
  const TemporaryFolder mount;
  const auto write = [&](const std::string& file, const std::string& text) {
    const std::filesystem::path path = mount.path() + file;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write("/pod/job/cpu.max", "max 100000");
  CHECK_FALSE((Cgroups{mount.path(), "0::/pod/job\n"}.cpu_limit()));
  write("/pod/cpu.max", "250000 100000");
  CHECK((Cgroups{mount.path(), "0::/pod/job\n"}.cpu_limit()) == 3);
  write("/cpu/old/cpu.cfs_quota_us", "50000");
  write("/cpu/old/cpu.cfs_period_us", "100000");
  CHECK((Cgroups{mount.path(), "4:cpu,cpuacct:/old\n"}.cpu_limit()) == 1);

  CHECK_FALSE((Cgroups{mount.path(), "0::/pod/job\n"}.spare_bytes()));
  write("/pod/job/memory.max", "max");
  write("/pod/memory.max", "1000");
  write("/pod/memory.current", "900");
  write("/pod/memory.stat", "anon 600\ninactive_file 200\nactive_file 100");
  CHECK((Cgroups{mount.path(), "0::/pod/job\n"}.spare_bytes()) == 400);
  write("/memory/old/memory.limit_in_bytes", "500");
  write("/memory/old/memory.usage_in_bytes", "450");
  write("/memory/old/memory.stat", "inactive_file 1\ntotal_inactive_file 20");
  CHECK((Cgroups{mount.path(), "3:memory:/old\n"}.spare_bytes()) == 70);
}

TEST_CASE("against guard pages, a kernel that reads one element too many crashes") {
  Graph graph;
  graph.outputs = {-input(graph, {37})};
  const CompiledGraph compiled(graph, plain_settings());
  const auto status_when = [&](GuardPages side, std::int64_t shift) {
    return status_of(spawn([&] {
      std::signal(SIGSEGV, SIG_DFL);
      set_guard_pages(side);
      const Tensor memory = Tensor::empty({37});
      run(compiled, {Tensor::borrow(memory.data() + shift, DType::f32, {37})});
      return 0;
    }));
  };
  CHECK(status_when(GuardPages::after, 0) == 0);
  CHECK(status_when(GuardPages::after, 1) == killed_by(SIGSEGV));
  CHECK(status_when(GuardPages::before, 0) == 0);
  CHECK(status_when(GuardPages::before, -1) == killed_by(SIGSEGV));
}

TEST_CASE("a program checks its inputs, and takes any strides") {
  Graph graph;
  graph.outputs = {-input(graph, {2, 3})};
  const CompiledGraph compiled(graph, plain_settings());
  const auto run = [&](const std::vector<Tensor>& inputs) { return test::run(compiled, inputs); };
  check_throws([&] { run({}); }, {"takes 1 inputs", "got 0"});
  check_throws([&] { run({Tensor::empty({3, 2})}); }, {"input 0", "f32[3, 2]", "f32[2, 3]"});
  check_throws([&] { run({Tensor::borrow(nullptr, DType::f32, {2, 3})}); }, {"no memory"});
  std::vector<float> columns{1, 4, 2, 5, 3, 6};
  CHECK(run({Tensor::borrow(columns.data(), DType::f32, {2, 3}, {1, 2})})[0].to_vector() ==
        std::vector<float>{-1, -2, -3, -4, -5, -6});
}

}  // namespace tilestitch::test
