// The ways in which NCCL is known to hang.
#include <future>
#include <latch>

#include "base/placements.h"
#include "distributed/ranks.h"
#include "runtime/comm/threads.h"
#include "runtime/cuda/copy.h"
#include "runtime/cuda/gpu.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

using detail::GpuLinks;

Communicator::Pending start_sum(const Communicator& ranks, std::size_t rank, std::int64_t axis) {
  const Tensor own =
      filled({1}, static_cast<float>(rank + 1)).to(Device::cuda(static_cast<int>(rank)));
  return ranks.start({.mesh_axis = axis}, own, "the sum");
}

float result_of(Communicator::Pending sum) {
  sum.wait();
  return sum.result().to_vector().at(0);
}

/// Each rank has links of its own, as a process has. They are dropped before `afterwards`.
void as_processes(
    const Sizes& shape, int timeout, const GpuLinks::Body& body,
    const std::function<void(std::int64_t)>& afterwards = [](std::int64_t) {}) {
  run_ranks_in_threads(
      shape, std::chrono::seconds(timeout), [&](std::int64_t rank, const Communicator& hosts) {
        GpuLinks().run(
            {{Device::cuda(static_cast<int>(rank)), coordinate_of(rank, shape)}},
            [&](const GpuLinks::Body& linked) { linked(0, hosts); },
            [&](std::size_t /*local*/, const Communicator& ranks) { body(rank, ranks); });
        afterwards(rank);
      });
}

void in_threads(const Sizes& shape, const GpuLinks::Body& body) {
  detail::Ranks::of(Mesh(shape).on_cuda()).compute(20, body);
}

}  // namespace

TEST_CASE("a mesh of one GPU goes through NCCL on each of its axes") {
  if (!has_gpus()) return;
  std::vector<Floats> results;
  in_threads({1, 1}, [&](std::size_t /*rank*/, const Communicator& ranks) {
    using enum Collective;
    for (const Collective kind : {all_reduce, all_gather, reduce_scatter, all_to_all}) {
      Communicator::Pending pending = ranks.start({kind, Combiner::add, std::ssize(results) % 2},
                                                  on_gpu(counting({1, 3})), "it");
      pending.wait();
      results.push_back(pending.result().to_vector());
    }
  });
  CHECK(results == std::vector(4, Floats{0, 1, 2}));
}

TEST_CASE("a thread may load code while another rank is ahead of it") {
  if (!has_gpus(2)) return;
  const WithTraits traits({.ranks_share_driver = true});
  std::promise<void> started;
  Floats sums(2);
  in_threads({2}, [&](std::size_t rank, const Communicator& ranks) {
    if (rank == 1) {
      started.get_future().wait_for(std::chrono::milliseconds(200));
      const cuda::Queue queue(Device::cuda(1));
      cuda::Handle module = nullptr;
      cuda::driver::load_module(&module, cuda::strided_copy_ptx(4).c_str());
    }
    Communicator::Pending sum = start_sum(ranks, rank, 0);
    if (rank == 0) started.set_value();
    sums[rank] = result_of(std::move(sum));
  });
  CHECK(sums == Floats{3, 3});
}

TEST_CASE("collectives on two axes have one order, even if some ranks skip one") {
  if (!has_gpus(4)) return;
  Floats sums(4);
  in_threads({2, 2}, [&](std::size_t rank, const Communicator& ranks) {
    std::optional<Communicator::Pending> down;
    if (rank % 2 == 0) down = start_sum(ranks, rank, 0);
    sums[rank] = result_of(start_sum(ranks, rank, 1));
    if (down) sums[rank] += 10 * result_of(*std::move(down));
  });
  CHECK(sums == Floats{43, 3, 47, 7});
}

TEST_CASE("a process that gives up aborts all of its axes at once") {
  if (!has_simulator()) return;
  SIMULATOR(clear_errors)();
  const auto leave_alone = [](std::size_t rank, const Communicator& ranks) {
    if (rank == 1) return;
    const Communicator::Pending lonely = start_sum(ranks, rank, 1);
    result_of(start_sum(ranks, rank, 0));
  };
  check_throws<CollectiveError>([&] { as_processes({1, 2}, 1, leave_alone); }, {"timed out"});
  CHECK(SIMULATOR(last_violation)() == std::string());
}

TEST_CASE("a process drops its mesh without waiting for the others") {
  if (!has_gpus(2)) return;
  std::promise<void> dropped;
  std::future_status status = std::future_status::timeout;
  as_processes(
      {2}, 20,
      [&](std::size_t rank, const Communicator& ranks) {
        result_of(start_sum(ranks, rank, 0));
        if (rank == 1) status = dropped.get_future().wait_for(std::chrono::seconds(20));
      },
      [&](std::int64_t rank) {
        if (rank == 0) dropped.set_value();
      });
  CHECK(status == std::future_status::ready);
}

TEST_CASE("an asynchronous error of NCCL is found while waiting") {
  if (!has_simulator()) return;
  constexpr int kRemoteError = 6;
  std::latch started(1);
  const auto fail_instead = [&](std::size_t rank, const Communicator& ranks) {
    if (rank == 1) return started.wait(), SIMULATOR(inject_nccl_error)(0, kRemoteError);
    Communicator::Pending sum = start_sum(ranks, rank, 0);
    started.count_down();
    sum.wait();
  };
  check_throws<CollectiveError>([&] { as_processes({2}, 300, fail_instead); },
                                {"the sum failed", "NCCL"});
}

TEST_CASE("NCCL 2.26 is called in the mode that works, and older ones only for one axis") {
  if (!has_simulator()) return;
  for (const int version : {22602, 21700}) {
    const WithTraits traits({.nccl_version = version});
    Floats sums(2);
    in_threads({2}, [&](std::size_t rank, const Communicator& ranks) {
      sums[rank] = result_of(start_sum(ranks, rank, 0));
    });
    CHECK(sums == Floats{3, 3});
  }
  const WithTraits traits({.nccl_version = 22105});
  check_throws([] { in_threads({2, 1}, [](std::size_t, const Communicator&) {}); },
               {"NCCL is too old", "22200"});
}

TEST_CASE("ranks in threads follow the work of their caller's per-thread stream") {
  if (!has_gpus(2)) return;
  const UseStream own(Device::cuda(1), std::bit_cast<void*>(cuda::driver::kStreamOfThread));
  const Tensor queued = counting({3}).to(Device::cuda(1));
  Floats seen;
  in_threads({2}, [&](std::size_t rank, const Communicator& /*ranks*/) {
    if (rank == 1) seen = queued.to_vector();
  });
  CHECK(seen == Floats{0, 1, 2});
}

}  // namespace tilestitch::test
