#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/public.h"

namespace tilestitch::test {
namespace {

namespace ts = tilestitch;

Tensor scalar(std::int64_t number) { return Tensor::from({}, Sizes{number}); }

/// Two entry points on one weight and one log of rows.
void save_diary(const std::string& path) {
  const Tensor weight = counting({3, 3});
  const Tensor rows = filled({6, 3}, 0);
  const Tensor calls = filled({}, 10);
  const TraceOptions tracing{.mode = Mode::symbolic, .allow_captures = true};
  const auto append = [&](const Value& x, const Dim& at) {
    assign(narrow(parameter("rows", rows), 0, at, x.size(0)),
           matmul(x, parameter("weight", weight)));
    parameter("calls", calls) += 1;
    return at + x.size(0);
  };
  const auto total = [&](const Dim& count) {
    return matmul(sum(narrow(rows, 0, 0, count), {0}, true), weight);
  };
  save(path, {{"append", trace(append, tracing, counting({2, 3}), 2)},
              {"total", trace(total, tracing, 3)}});
}

}  // namespace

TEST_CASE("a saved function gives its answers at other sizes") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/modèle 1.tsg";
  const Tensor whole = counting({200, 130});
  const Tensor weight = Tensor::borrow(whole.data(), DType::f32, {130, 200}, {1, 130});
  const auto function = [&](const Value& x) { return std::pair(relu(matmul(x, weight) - 9), x); };
  save(path,
       trace(function, {.mode = Mode::symbolic, .allow_captures = true}, filled({4, 130}, 0)));
  const Program program = load(path, {.tune = Tune::off, .cache_dir = folder.path() + "/cache"});
  CHECK(to_string(program.inputs().at(0).type) == "f32[s0, 130]");
  for (const int rows : {1, 9, 0}) {
    const Tensor x = filled({rows, 130}, 0.5);
    const std::vector<Tensor> results = program(x);
    check_close(results, {jit(function, options())(x).first, x}, 0);
    CHECK(results[1].raw_data() != x.raw_data());
  }
  CHECK(
      std::ranges::any_of(folder.files(), [](const auto& it) { return it.ends_with(".weights"); }));
  check_throws([&] { program(filled({2, 131}, 0)); },
               {"argument_0", "f32[2, 131]", "f32[s0, 130]"});
  check_throws([&] { program(); }, {"takes 1 input"});
  const Tensor row = filled({1, 130}, 2);
  check_close({program.run_named({{"argument_0", row}}).at("output_1")}, {row}, 0);
  check_throws([&] { program.run_named({{"x", row}}); }, {"no input 'x'", "are: argument_0"});
  check_throws([&] { program.run_named({}); }, {"'argument_0' is missing"});
}

TEST_CASE("entry points share weights, and each caller has its own state") {
  const TemporaryFolder folder;
  save_diary(folder.path() + "/diary.tsg");
  const Program diary = load(folder.path() + "/diary.tsg", options());
  CHECK(diary.entries() == Names{"append", "total"});
  check_throws([&] { diary.run({}); }, {"choose an entry point", "append, total"});
  check_throws([&] { diary.entry("total")(scalar(1)); }, {"state 'rows'", "new_state"});

  std::vector<Floats> totals(8);
  std::vector<State> states(totals.size());
  std::vector<std::jthread> callers;
  callers.reserve(totals.size());
  for (std::size_t i = 0; i < totals.size(); ++i) {
    callers.emplace_back([&, i] {
      states[i] = diary.new_state();
      Tensor at = scalar(0);
      for (const int rows : {3, 1, 2}) {
        at = diary.entry("append")
                 .run({filled({rows, 3}, static_cast<float>(i)), at}, states[i])
                 .at(0);
      }
      totals[i] = diary.entry("total").run({scalar(5)}, states[i]).at(0).to_vector();
    });
  }
  callers.clear();
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const auto scale = static_cast<float>(5 * i);
    CHECK(totals[i] == Floats{126 * scale, 162 * scale, 198 * scale});
    CHECK(states[i].at("calls").to_vector() == Floats{13});
  }
  check_throws([&] { diary.entry("append").run({filled({2, 3}, 0), scalar(5)}, states[0]); },
               {"needs", "s2=5"});
  CHECK(states[0].at("calls").to_vector() == Floats{13});
}

TEST_CASE("results go to the caller's tensors, wherever those lie") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/f.tsg";
  save(path, trace([](const Value& x) { return transpose(x, 0, 1) + x; }, {}, counting({2, 2})));
  CHECK(folder.files() == Names{path});
  const Program program = load(path, options());
  const Tensor x = counting({2, 2});
  const Tensor wide = filled({2, 4}, -1);
  for (const Tensor& home :
       {filled({2, 2}, 0), Tensor::borrow(wide.data(), DType::f32, {2, 2}, {4, 2}), x}) {
    CHECK(program.run({x}, {}, {home}).at(0).raw_data() == home.raw_data());
    CHECK(home.to_vector() == Floats{0, 3, 3, 6});
  }
  CHECK(wide.to_vector() == Floats{0, -1, 3, -1, 3, -1, 6, -1});
  check_throws([&] { program.run({x}, {}, {wide}); }, {"output 0 is f32[2, 4]", "f32[2, 2]"});
}

TEST_CASE("a saved program keeps control flow, measured sizes and random numbers") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/f.tsg";
  const auto function = [](const Value& x) {
    const Value y =
        cond(sum(x, {0}) > 0, [&] { return Values{x * 2}; }, [&] { return Values{-x}; })[0];
    return std::pair(masked_select(y, y > 1), ts::rand({4}));
  };
  save(path, trace(function, symbolic(), counting({3})));
  const Program program = load(path, options());
  CHECK(program(floats({0, 1, 2, 3}))[0].to_vector() == Floats{2, 4, 6});
  CHECK(program(floats({-5, 1}))[0].to_vector() == Floats{5});
  manual_seed(1);
  const Floats first = program(floats({1, 1}))[1].to_vector();
  CHECK(program(floats({1, 1}))[1].to_vector() != first);
  manual_seed(1);
  CHECK(program(floats({1, 1}))[1].to_vector() == first);
}

TEST_CASE("a custom operator is refused by name, and the old file stays") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/f.tsg";
  std::ofstream(path) << "old";
  const CustomOperator custom{"my_filter", [](const std::vector<Tensor>& it) { return it; }};
  const auto traced = trace([&](const Value& x) { return custom({x}); }, {}, counting({2}));
  check_throws([&] { save(path, traced); }, {"my_filter"});
  CHECK(read_file(path) == "old");
  CHECK(folder.files().size() == 1);
}

TEST_CASE("a graph that is written by hand cannot be made to read out of bounds") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/f.tsg";
  std::ofstream(path) << R"(tilestitch graph 1
symbol n = 8
%x = input() strides=[1] : f32[2*n + 1]
%y = slice(%x) starts=[6] steps=[1] : f32[2]
return(%y))";
  const Program program = load(path, options());
  CHECK(program(counting({9}))[0].to_vector() == Floats{6, 7});
  check_throws([&] { program(counting({7})); }, {"needs", "n=3"});
  check_throws([&] { program(counting({10})); }, {"f32[10]", "2*n + 1"});
}

TEST_CASE("a program logs to its own sink") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/f.tsg";
  save(path, trace([](const Value& x) { return x + 1; }, {}, counting({2})));
  const LogRecorder process;
  std::string own;
  load(path, {.cache_dir = path + "/cache",
              .log = [&](LogLevel, const std::string& line) { own += line; }})(counting({2}));
  CHECK(mentions(own, "compiling"));
  CHECK(mentions(own, "not saved in the cache"));
  CHECK(process.text.empty());
}

}  // namespace tilestitch::test
