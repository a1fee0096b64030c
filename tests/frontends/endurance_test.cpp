// ENDURANCE in the environment multiplies the counts here. 20 gives a million calls.
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>

#include <cstdlib>
#include <latch>
#include <sstream>
#include <thread>

#include "driver/frozen_weights.h"
#include "runtime/cpu/threads.h"
#include "tests/support/public.h"

namespace tilestitch::test {
namespace {

int scaled(int count) {
  const char* factor = std::getenv("ENDURANCE");
  return count * (factor != nullptr ? std::stoi(factor) : 1);
}

std::int64_t heap_bytes() {
  // A sanitizer has a heap of its own, of which mallinfo2 knows nothing.
  if (void* counter = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes"))
    return static_cast<std::int64_t>(reinterpret_cast<std::size_t (*)()>(counter)());
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// Of executable memory that no file is behind.
std::int64_t code_bytes() {
  std::int64_t bytes = 0;
  std::istringstream lines(read_file("/proc/self/maps"));
  for (std::string line; std::getline(lines, line);) {
    if (!mentions(line, "xp 00000000 00:00 0") || mentions(line, "[")) continue;
    bytes +=
        std::stoll(line.substr(line.find('-') + 1), nullptr, 16) - std::stoll(line, nullptr, 16);
  }
  return bytes;
}

/// An eighth of the usual, on which a recursion along the chain would overflow.
void run_on_small_stack(std::function<void()> action) {
  pthread_attr_t attributes{};
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  pthread_t thread{};
  const auto start = [](void* given) -> void* {
    (*static_cast<std::function<void()>*>(given))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, start, &action) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

/// Each link is the identity on small whole numbers.
void check_chain(int links, const std::function<ir::Value(ir::Value)>& link,
                 DType dtype = DType::f32) {
  Graph graph;
  const ir::Value weight = input(graph, {4, 4}, dtype, true);
  const ir::Value x = input(graph, {4, 4}, dtype);
  ir::Value end = x;
  for (int i = 0; i < links; ++i) end = link(end);
  const ir::Value other = ops::cast(link(weight), DType::f32);
  graph.outputs = {ops::cast(end, DType::f32) - ops::cast(x, DType::f32) + other -
                   ops::cast(weight, DType::f32)};
  Settings settings = plain_settings();
  settings.freeze = true;
  Floats differences;
  run_on_small_stack([&] {
    differences = run(CompiledGraph(graph, settings), random_inputs(graph, {}))[0].to_vector();
  });
  CHECK(differences == Floats(16, 0));
}

}  // namespace

TEST_CASE("a chain of 100,000 operators compiles") {
  const auto chain = jit(
      [](Value x) {
        for (int i = 0; i < 25'000; ++i) x = abs(x - -x / x);
        return x;
      },
      options());
  Floats result;
  run_on_small_stack([&] { result = chain(floats({1, 7})).to_vector(); });
  CHECK(result == Floats{25'001, 25'007});
}

TEST_CASE("long chains of views, reductions and products compile") {
  const int links = 4000 + scaled(1000);
  const auto turn = [](ir::Value x) {
    return ops::reshape(ops::transpose(ops::reshape(x, {2, 2, 4}), 0, 1), {4, 4});
  };
  check_chain(links, [&](ir::Value x) { return turn(turn(x)); }, DType::bf16);
  check_chain(links, [](ir::Value x) { return ops::flip(ops::flip(x, {0}), {0}); });
  check_chain(links, [](ir::Value x) {
    return ops::elementwise(Op::min, {x, ops::reduce(Op::max, x, {1}, true)});
  });
  check_chain(links, [](ir::Value x) {
    const ir::Value identity =
        ops::equal(ops::iota(x.graph(), {4, 4}, 0), ops::iota(x.graph(), {4, 4}, 1));
    return ops::matmul(x, ops::cast(identity, DType::f32));
  });
}

TEST_CASE("a product may read a value that is reached by 2^60 ways") {
  Graph graph;
  const ir::Value x = ops::widen(input(graph, {4, 4}, DType::bf16));
  ir::Value rolled = x;
  for (int i = 0; i < 60; ++i)
    rolled = ops::concat({ops::slice(rolled, 0, 1, 3, 1), ops::slice(rolled, 0, 0, 1, 1)}, 0);
  graph.outputs = {ops::matmul(rolled, x) - ops::matmul(x, x)};
  const CompiledGraph program(graph, plain_settings());
  CHECK(run(program, random_inputs(graph, {}))[0].to_vector() == Floats(16, 0));
}

TEST_CASE("calls leave memory flat, at ever new sizes too") {
  const auto layer = jit([](const Value& x) { return softmax(x + x) * x; }, options(), symbolic());
  const Tensor memory = filled({1000, 3}, 1);
  const auto call = [&](int count) {
    for (int i = 0; i < count; ++i)
      layer(Tensor::borrow(memory.data(), DType::f32, {i % 50 == 0 ? 2 + i / 50 % 998 : 8, 3}));
  };
  call(1000);
  const std::int64_t before = heap_bytes();
  call(scaled(50'000));
  CHECK(heap_bytes() - before < 400'000);  // The layouts of 256 sets of sizes stay.
}

TEST_CASE("calls leave memory flat while every worker is busy elsewhere") {
  const int threads = usable_threads(0);
  std::latch all_busy(threads);
  std::latch release(1);
  std::thread elsewhere([&] {
    parallel_for(threads, threads, [&](int) {
      all_busy.count_down();
      release.wait();
    });
  });
  all_busy.wait();
  const std::int64_t before = heap_bytes();
  for (int i = 0; i < 5000; ++i) Team(threads).run(8, 1, [](int, std::int64_t, std::int64_t) {});
  CHECK(heap_bytes() - before < 200'000);
  release.count_down();
  elsewhere.join();
}

TEST_CASE("packed weights go with the last program that has them") {
  Graph graph;
  const ir::Value x = input(graph, {8, 8});
  graph.outputs = {ops::matmul(x, input(graph, {8, 8}, DType::f32, true))};
  Settings settings = plain_settings();
  settings.freeze = true;
  const CompiledGraph program(graph, settings);
  const std::vector<Tensor> inputs = random_inputs(graph, {});
  FrozenWeights frozen;
  std::vector<Tensor> packed = frozen.prepared_for(program, inputs, 1);
  CHECK(frozen.prepared_for(program, inputs, 1).at(0).raw_data() == packed.at(0).raw_data());
  const std::weak_ptr<void> memory = packed[0].owner();
  packed.clear();
  CHECK(memory.expired());
}

TEST_CASE("programs that are dropped free their memory and their code") {
  std::int64_t code_while_held = 0;
  const auto compile = [&](int first, int count) {
    for (int i = first; i < first + count; ++i) {
      const auto shift = jit([i](const Value& x) { return x + i; }, options());
      REQUIRE(shift(floats({1})).to_vector() == Floats{static_cast<float>(1 + i)});
      if (i == first) code_while_held = code_bytes();
    }
  };
  compile(1, 10);
  const std::int64_t heap = heap_bytes();
  const std::int64_t code = code_bytes();
  compile(11, scaled(100));
  CHECK(code_while_held > code);
  CHECK(code_bytes() == code);
  CHECK(heap_bytes() - heap < 50'000);
}

}  // namespace tilestitch::test
