#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>

#include "autotune/search.h"
#include "autotune/test_bench.h"
#include "tests/support/harness.h"
#include "tilestitch/stats.h"

namespace tilestitch::test {
namespace {

Graph large_product() {
  Graph graph;
  const ir::Value a = input(graph, {200, 260});
  graph.outputs = {ops::matmul(a, input(graph, {260, 230}))};
  return graph;
}

/// What compiling the graph adds to the counters.
Stats cost_of(const Graph& graph, Tune tune, const TemporaryFolder& cache,
              Policy compile = Policy::allow) {
  const Stats before = stats();
  const CompiledGraph compiled(
      graph, resolve({.tune = tune, .compile = compile, .cache_dir = cache.path()}));
  compiled.report();
  const Stats after = stats();
  return {after.kernels_compiled - before.kernels_compiled, after.cache_hits - before.cache_hits,
          after.configs_measured - before.configs_measured};
}

}  // namespace

TEST_CASE("each level measures more than the last, and none twice") {
  const Graph graph = large_product();
  const TemporaryFolder cache;
  check_throws([&] { cost_of(graph, Tune::off, cache, Policy::error); },
               {"lacks the kernel", "matmul"});
  const Stats off = cost_of(graph, Tune::off, cache);
  CHECK(off.kernels_compiled == 1);
  CHECK(off.configs_measured == 0);
  const Stats quick = cost_of(graph, Tune::quick, cache);
  CHECK(quick.configs_measured >= 3);
  CHECK(cost_of(graph, Tune::full, cache).configs_measured > quick.configs_measured);
  for (const Tune level : {Tune::off, Tune::quick, Tune::full}) {
    const Stats again = cost_of(graph, level, cache, Policy::error);
    CHECK(again.configs_measured == 0);
    CHECK(again.cache_hits == 1);
  }
}

TEST_CASE("a process that may not compile takes the nearest tuning record") {
  const Graph graph = large_product();
  const TemporaryFolder cache;
  const auto kernel_with = [&](int threads, Policy compile) {
    const Options options{
        .tune = Tune::quick, .compile = compile, .threads = threads, .cache_dir = cache.path()};
    return CompiledGraph(graph, resolve(options)).report().kernels.at(0);
  };
  const Report::Kernel tuned = kernel_with(1, Policy::allow);
  for (const std::string& path : cache.files()) {
    if (path.ends_with(".plan")) std::filesystem::remove(path);
  }
  const Report::Kernel found = kernel_with(2, Policy::error);
  CHECK(found.config == tuned.config);
  CHECK(found.configs_measured == tuned.configs_measured);
  CHECK(found.configs_measured >= 3);
}

TEST_CASE("a damaged cache is rebuilt") {
  const Graph graph = large_product();
  const TemporaryFolder cache;
  cost_of(graph, Tune::quick, cache);
  for (const std::string& path : cache.files()) {
    std::string bytes = read_file(path);
    if (path.ends_with("claims")) continue;
    bytes[bytes.size() - 3] ^= 1;
    std::ofstream(path) << bytes;
  }
  const Stats rebuilt = cost_of(graph, Tune::quick, cache);
  CHECK(rebuilt.kernels_compiled >= 3);
  CHECK(rebuilt.configs_measured >= 3);
  CHECK(cost_of(graph, Tune::quick, cache).kernels_compiled == 0);
}

TEST_CASE("a search measures each engine, even one that the cost model puts far behind") {
  Graph graph;
  graph.outputs = {graph.add(
      Op::matmul, {input(graph, {96, 128}, DType::bf16), input(graph, {128, 96}, DType::bf16)})};
  const fusion::Lowered program = lowered(graph);
  const codegen::KernelStore store(plain_settings(), find_target("host"));
  const autotune::Problem problem{program.kernels.at(0), store.target()};
  const auto record =
      autotune::search(problem, autotune::rank_configs(problem), {Tune::quick, 2, 600}, {}, store);
  std::multiset<bool> widens;
  for (const auto& [config, seconds] : record.seconds) {
    CHECK(std::isfinite(seconds));  // It gave the same answer as the other.
    widens.insert(config.ends_with("engine=Fma"));
  }
  CHECK(widens == std::multiset{false, true});
}

TEST_CASE("the bench rejects a variant that is wrong or skips work") {
  const fusion::Lowered program = lowered(large_product());
  const Target target = find_target("host");
  const autotune::Problem problem{program.kernels[0], target};
  const auto ranking = autotune::rank_configs(problem);
  const auto source = ranking.front().config.emit(problem.kernel(), target);
  auto shallow = source;
  const std::string depth = ".depth = 260,";
  shallow.text.replace(shallow.text.find(depth), depth.size(), ".depth = 259,");
  auto lazy = source;
  lazy.division.tasks = lazy.division.tasks - 1;
  const auto other = ranking.back().config.emit(problem.kernel(), target);
  const auto variants =
      codegen::KernelStore(plain_settings(), target).load({source, other, shallow, lazy});

  autotune::TestBench bench(problem, variants[0]);
  CHECK(bench.gives_right_answer(variants[1]));
  CHECK_FALSE(bench.gives_right_answer(variants[2]));
  CHECK_FALSE(bench.gives_right_answer(variants[3]));
}

TEST_CASE("a tuning record of version 1 reads back") {
  const std::string text = "tilestitch tuning 1\nznver5 2\nfull b=2\na=1 inf\nb=2 0.00025\n";
  const autotune::TuningRecord record{
      "znver5",
      2,
      Tune::full,
      "b=2",
      {{"a=1", std::numeric_limits<double>::infinity()}, {"b=2", 0.00025}}};
  CHECK(autotune::parse_record(text) == record);
  CHECK(to_string(record) == text);
  CHECK_FALSE(autotune::parse_record("tilestitch tuning 2\nznver5 2\nfull b=2\nb=2 1\n"));
  CHECK_FALSE(autotune::parse_record("tilestitch tuning 1\nznver5 2\nfull b=2\nb=2 soon\n"));
}

}  // namespace tilestitch::test
