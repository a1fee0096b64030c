#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "runtime/arena_pool.h"
#include "runtime/guard_pages.h"
#include "runtime/strided.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

constexpr std::int64_t kLarge = 4 * ArenaPool::kKeptBytes;

/// The pool goes by the size that a block claims.
std::weak_ptr<void> add_block(ArenaPool& pool, std::int64_t bytes) {
  const std::shared_ptr<void> memory = std::make_shared<char>();
  pool.give_back({memory, bytes});
  return memory;
}

/// Its thread may outlive the test.
ArenaPool& lasting_pool() {
  static auto* const pool = new ArenaPool;
  pool->clear();
  return *pool;
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

/// The axes lie in any order and direction, with gaps between them.
Tensor scattered(const Sizes& shape, DType dtype, std::mt19937& random) {
  Axes order = all_axes(std::ssize(shape));
  std::ranges::shuffle(order, random);
  Sizes strides(shape.size());
  std::int64_t span = 1;
  std::int64_t first = 0;
  for (const std::int64_t axis : order) {
    const std::int64_t step = random() % 4 == 0 ? 2 * span : span;
    const bool is_reversed = random() % 5 == 0;
    strides[axis] = is_reversed ? -step : step;
    first += is_reversed ? step * (shape[axis] - 1) : 0;
    span = step * shape[axis];
  }
  const Tensor memory = Tensor::empty({span * bytes_of(dtype)}, DType::u8);
  std::generate_n(memory.data<std::uint8_t>(), memory.numel(), [&] { return random() % 100; });
  return Tensor::borrow(memory.data<std::uint8_t>() + first * bytes_of(dtype), dtype, shape,
                        strides, memory.owner());
}

}  // namespace

TEST_CASE("a large block serves large requests, and goes when only small ones come") {
  ArenaPool& pool = lasting_pool();
  const auto large = add_block(pool, kLarge);
  const auto small = add_block(pool, 4096);
  ArenaPool::Block taken = pool.take(kLarge - 1);
  CHECK(taken.bytes == kLarge);
  pool.give_back(std::move(taken));
  for (int i = 0; i < ArenaPool::kIdleRequests; ++i) pool.give_back(pool.take(100));
  CHECK(large.expired());
  CHECK_FALSE(small.expired());
}

TEST_CASE("a large block goes when no request comes at all") {
  const auto large = add_block(lasting_pool(), kLarge);
  for (int naps = 0; naps < 1200 && !large.expired(); ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  CHECK(large.expired());
}

TEST_CASE("a dropped program gives its temporaries back to the system") {
  if (guard_pages() != GuardPages::off) return;  // They bypass the pool.
  Graph graph;
  const ir::Value x = input(graph, {8192, 1});
  const ir::Value wide = ops::matmul(ops::concat({x, x}, 1), input(graph, {2, 4096}));
  graph.outputs = {ops::matmul(wide, input(graph, {4096, 2}))};
  std::optional<CompiledGraph> compiled(std::in_place, graph, plain_settings());
  run(*compiled, random_inputs(graph, {}));
  const std::int64_t held = resident_bytes();
  compiled.reset();
  CHECK(held - resident_bytes() > (100 << 20));
}

TEST_CASE("a copy is right between any two layouts") {
  constexpr std::array kSizes{1, 2, 3, 9, 35};
  constexpr std::array kDTypes{DType::u8, DType::i16, DType::i32, DType::i64};
  std::mt19937 random(5);
  int wrong = 0;
  for (int trial = 0; trial < 200; ++trial) {
    Sizes shape(trial % 5);
    for (std::int64_t& size : shape)
      size = kSizes.at(random() % (kSizes.size() - shape.size() / 4));
    if (trial % 20 == 2) shape[0] = 300;
    const DType dtype = kDTypes.at(random() % kDTypes.size());
    const Tensor from = scattered(shape, dtype, random);
    const Tensor to = scattered(shape, dtype, random);
    copy_elements(from, to);
    for_each_index(shape, [&](const Sizes& index) {
      const auto element = [&](const Tensor& it) {
        return read_element(it.raw_data(), dtype, offset_of(index, it.strides()));
      };
      wrong += element(from) == element(to) ? 0 : 1;
    });
  }
  CHECK(wrong == 0);
}

TEST_CASE("overlaps are found among many tensors, and neighbours are none") {
  std::array<float, 400> memory{};
  std::vector<Tensor> tensors{Tensor::borrow(&memory[6], DType::f32, {0})};
  for (int i = 99; i >= 0; --i)
    tensors.push_back(Tensor::borrow(&memory.at(4UL * i), DType::f32, {4}));
  CHECK_FALSE(find_overlap(tensors, all_axes(101)));
  tensors.push_back(Tensor::borrow(&memory[7], DType::f32, {2}));
  CHECK(find_overlap(tensors, all_axes(101)) == 98);
  CHECK(find_overlap(tensors, {5, 101}) == 101);
  CHECK_FALSE(find_overlap(tensors, {0, 97, 100}));
}

}  // namespace tilestitch::test
