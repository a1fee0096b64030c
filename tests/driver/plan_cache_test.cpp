#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/rewriter.h"
#include "driver/compilation.h"
#include "tests/support/public.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {
namespace {

Graph lookup_graph(const std::string& location, int typical = 8) {
  return ir::parse_graph("tilestitch graph 1\nsymbol n = " + std::to_string(typical) + R"(
%0 = input() strides=[1] : f32[5]
%1 = input() strides=[1] : i64[n]
%2 = gather(%0, %1) : f32[n] @ "take" "take" "" ")" +
                         location + "\"\nreturn(%2)");
}

void warm(const Graph& graph, const Options& options) {
  Compilation(graph, resolve(options), nullptr, Compilation::AheadOfTime{}).store_all([](double) {
  });
}

PlanMetadata metadata_of(const Graph& graph, const Options& options) {
  return Compilation(graph, resolve(options)).metadata();
}

}  // namespace

TEST_CASE("a plan from the cache is the plan that was made") {
  const TemporaryFolder cache;
  const Settings settings = resolve({.tune = Tune::off, .cache_dir = cache.path()});
  for (unsigned seed = 0; seed < 12; ++seed) {
    const Graph graph = random_graph(seed, seed % 2 == 1);
    Compilation made(graph, settings);
    made.store_all([](double) {});
    const Compilation found(graph, settings);
    CHECK(std::ranges::all_of(found.module().kernels, &SourceModule::Kernel::is_chosen));
    CHECK(to_string(found.module().parts[0].plan) == to_string(made.module().parts[0].plan));
    CHECK(to_string(report_on(found.module())) == to_string(report_on(made.module())));
    const auto inputs = random_inputs(graph, graph.symbols);
    Settings uncached = plain_settings();
    uncached.dump = cache.path() + "/dump";
    check_close(run(CompiledGraph(graph, settings), inputs, graph.symbols),
                run(CompiledGraph(graph, uncached), inputs, graph.symbols), 0);
  }
}

TEST_CASE("a plan serves a copy of its source elsewhere, and blames that copy") {
  const TemporaryFolder cache;
  Options options{.tune = Tune::off, .cache_dir = cache.path()};
  warm(lookup_graph("here.py:1"), options);
  options.compile = Policy::error;
  const Graph moved = lookup_graph("there.py:2", 3000);
  CHECK(metadata_of(moved, options).is_warmed);
  const CompiledGraph compiled(moved, resolve(options));
  check_throws<IndexError>([&] { run(compiled, {counting({5}), integers({7})}, {{"n", 1}}); },
                           {"there.py:2"});
}

TEST_CASE("a host takes the best warmed target that it can run, and the nearest sizes") {
  const TemporaryFolder cache;
  const Options serving{.cache_dir = cache.path()};
  const auto warm_for = [&](const std::string& target, int size) {
    warm(lookup_graph("a", size),
         {.tune = Tune::off, .target = target, .threads = 1, .cache_dir = cache.path()});
  };
  std::string best;
  for (const std::string& target : target_names()) {
    warm_for(target, 4);
    warm_for(target, 900);
    if (find_target(target).runs_here) best = target;
    if (!best.empty()) CHECK(name_of(metadata_of(lookup_graph("a"), serving).target) == best);
  }
  CHECK(metadata_of(lookup_graph("a", 9), serving).sizes.at("n") == 4);
  CHECK(metadata_of(lookup_graph("a", 200), serving).sizes.at("n") == 900);
  CHECK_FALSE(
      metadata_of(lookup_graph("a"), {.tune = Tune::full, .cache_dir = cache.path()}).is_warmed);
}

TEST_CASE("a plan that a process made for a lesser target holds nobody back") {
  const TemporaryFolder cache;
  const Graph graph = lookup_graph("a");
  const std::string least = find_target("x86-64").runs_here ? "x86-64" : "armv8-a";
  CompiledGraph(graph, resolve({.target = least, .cache_dir = cache.path()})).report();
  CHECK(to_string(metadata_of(graph, {.cache_dir = cache.path()}).target) ==
        to_string(find_target("host")));
  CHECK(name_of(metadata_of(graph, {.compile = Policy::error, .cache_dir = cache.path()}).target) ==
        least);
}

}  // namespace tilestitch::test
