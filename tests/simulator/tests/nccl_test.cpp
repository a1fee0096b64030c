#include <nccl.h>

#include <array>
#include <bit>
#include <thread>
#include <utility>

#include "tests/support.h"

namespace simulator::test {
namespace {

using Ints = std::vector<int>;

ncclResult_t status_of(ncclComm_t communicator) {
  ncclResult_t status = ncclInternalError;
  ncclCommGetAsyncError(communicator, &status);
  return status;
}

struct Rank {
  ncclComm_t communicator = nullptr;
  CUstream stream = nullptr;
  int* in = nullptr;
  int* out = nullptr;

  Ints result(size_t count) const {
    return download<int>(reinterpret_cast<CUdeviceptr>(out), count, stream);
  }
  ncclResult_t sum(size_t count) const {
    return ncclAllReduce(in, out, count, ncclInt32, ncclSum, communicator, stream);
  }
};

/// Rank r starts with 1, 2, 3, 4 times 10^r. Calls only enqueue, so one thread can play both.
struct TwoRanks : OnGpu {
  TwoRanks() {
    ncclGetUniqueId(&id);
    std::thread other([&] { begin(1); });
    begin(0);
    other.join();
  }
  ~TwoRanks() {
    for (const Rank& rank : ranks) ncclCommAbort(rank.communicator);
  }

  void begin(int number) {
    use_gpu(number);
    Rank& rank = ranks[number];
    rank.stream = new_stream();
    rank.in =
        std::bit_cast<int*>(upload(tabulate(4, [&](int i) { return (i + 1) * (1 + 9 * number); })));
    rank.out = std::bit_cast<int*>(allocate(16));
    ncclCommInitRankConfig(&rank.communicator, 2, id, number, nullptr);
  }

  template <class Issue>
  std::vector<Ints> results_of(size_t count, Issue issue) {
    for (int i = 0; i < 2; ++i) CHECK(issue(ranks[i], 1 - i) == ncclSuccess);
    std::vector<Ints> results(2);
    for (const int i : {1, 0}) {
      use_gpu(i);
      results[i] = ranks[i].result(count);
    }
    return results;
  }

  ncclUniqueId id{};
  std::array<Rank, 2> ranks;
};

}  // namespace

TEST_CASE_METHOD(TwoRanks, "each collective moves what it should") {
  using Both = std::vector<Ints>;
  CHECK(results_of(2, [](Rank r, int) { return r.sum(2); }) == Both{{11, 22}, {11, 22}});
  CHECK(results_of(4, [](Rank r, int) {
          return ncclAllGather(r.in, r.out, 2, ncclInt32, r.communicator, r.stream);
        }) == Both{{1, 2, 10, 20}, {1, 2, 10, 20}});
  CHECK(results_of(2, [](Rank r, int) {
          return ncclReduceScatter(r.in, r.out, 2, ncclInt32, ncclProd, r.communicator, r.stream);
        }) == Both{{10, 40}, {90, 160}});
  CHECK(results_of(1, [](Rank r, int) {
          return ncclBroadcast(r.in, r.out, 1, ncclInt32, 1, r.communicator, r.stream);
        }) == Both{{10}, {10}});
  CHECK(results_of(1, [](Rank r, int) {
          return ncclReduce(r.in, r.out, 1, ncclInt32, ncclMin, 0, r.communicator, r.stream);
        }) == Both{{1}, {10}});
  CHECK(results_of(2, [](Rank r, int peer) {
          ncclGroupStart();
          ncclSend(r.in, 2, ncclInt32, peer, r.communicator, r.stream);
          ncclRecv(r.out, 2, ncclInt32, peer, r.communicator, r.stream);
          return ncclGroupEnd();
        }) == Both{{10, 20}, {1, 2}});
  const std::jthread other([&] { ncclCommDestroy(std::exchange(ranks[1].communicator, nullptr)); });
  CHECK(ncclCommDestroy(std::exchange(ranks[0].communicator, nullptr)) == ncclSuccess);
}

TEST_CASE_METHOD(TwoRanks, "a blocking wait ends when the peer comes") {
  CHECK(ranks[0].sum(1) == ncclSuccess);
  const std::jthread late([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ranks[1].sum(1);
  });
  CHECK(ranks[0].result(1) == Ints{11});
}

TEST_CASE_METHOD(TwoRanks, "a stream is not ready while a peer is missing, until the abort") {
  ranks[0].sum(1);
  for (int i = 0; i < 3; ++i) CHECK(cuStreamQuery(ranks[0].stream) == CUDA_ERROR_NOT_READY);
  CHECK(status_of(ranks[0].communicator) == ncclSuccess);
  ncclCommAbort(std::exchange(ranks[0].communicator, nullptr));
  CHECK(ranks[0].result(1) == Ints{kFreshInt});
  ranks[1].sum(1);
  check_violation(cuStreamSynchronize(ranks[1].stream), CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock");
}

// Hidden, because it needs a short TILESTITCH_SIMULATOR_PATIENCE.
TEST_CASE_METHOD(OnGpu, "a blocking call gives up on a peer that never comes", "[.impatient]") {
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  Rank rank;
  CHECK(ncclCommInitRank(&rank.communicator, 2, id, 0) == ncclSystemError);
  use_gpu(1);
  REQUIRE(ncclCommInitRank(&rank.communicator, 2, id, 1) == ncclSuccess);
  rank.in = rank.out = std::bit_cast<int*>(allocate(4));
  CHECK(rank.sum(1) == ncclSuccess);
  check_violation(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_TIMEOUT, "in time");
  ncclCommAbort(rank.communicator);
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
}

TEST_CASE_METHOD(TwoRanks, "destroying a communicator waits for its peers", "[.impatient]") {
  CHECK(ncclCommDestroy(ranks[0].communicator) == ncclSystemError);
}

TEST_CASE_METHOD(TwoRanks, "ranks that share the driver must not block while one is ahead") {
  void* pinned = nullptr;
  ranks[0].sum(1);
  use_gpu(1);
  simulator_traits()->ranks_share_driver = true;
  check_violation(cuMemHostAlloc(&pinned, 4, 0), CUDA_ERROR_LAUNCH_TIMEOUT, "not all ranks");
  ranks[1].sum(1);
  CHECK(cuMemHostAlloc(&pinned, 4, 0) == CUDA_SUCCESS);
  *simulator_traits() = {};
}

TEST_CASE_METHOD(TwoRanks, "the communicators of one GPU need one order, and one abort") {
  Rank other = ranks[0];
  ncclGetUniqueId(&id);
  REQUIRE(ncclCommInitRank(&other.communicator, 1, id, 0) == ncclSuccess);
  ranks[0].sum(1);
  SECTION("one order") {
    other.sum(1);
    CHECK(status_of(other.communicator) == ncclSuccess);
    ranks[0].sum(1);
    other.stream = new_stream();
    other.sum(1);
    CHECK(status_of(other.communicator) == ncclInvalidUsage);
    ncclGroupStart();
    ncclCommAbort(other.communicator);
    ncclCommAbort(std::exchange(ranks[0].communicator, nullptr));
    CHECK(ncclGroupEnd() == ncclSuccess);
  }
  SECTION("one abort") { CHECK(ncclCommAbort(other.communicator) == ncclSystemError); }
}

TEST_CASE_METHOD(TwoRanks, "ranks that disagree get an asynchronous error") {
  const Rank& r = ranks[1];
  ranks[0].sum(2);
  SECTION("on the count") { r.sum(3); }
  SECTION("on the type") {
    ncclAllReduce(r.in, r.out, 2, ncclFloat, ncclSum, r.communicator, r.stream);
  }
  SECTION("on the operation") {
    ncclAllGather(r.in, r.out, 2, ncclInt32, r.communicator, r.stream);
  }
  CHECK(status_of(ranks[0].communicator) == ncclInvalidUsage);
  CHECK(std::string(ncclGetLastError(r.communicator)).starts_with("the ranks disagree"));
  check_violation(cuStreamSynchronize(r.stream), CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock");
}

TEST_CASE_METHOD(TwoRanks, "sends that wait for each other outside a group are a deadlock") {
  for (int i = 0; i < 2; ++i) {
    const Rank& r = ranks[i];
    ncclSend(r.in, 1, ncclInt32, 1 - i, r.communicator, r.stream);
    ncclRecv(r.out, 1, ncclInt32, 1 - i, r.communicator, r.stream);
  }
  check_violation(cuStreamSynchronize(ranks[0].stream), CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock");
}

TEST_CASE_METHOD(TwoRanks, "a collective's buffers are checked") {
  const Rank& r = ranks[1];
  CHECK(ncclAllGather(r.in, r.in, 2, ncclInt32, r.communicator, r.stream) == ncclInvalidArgument);
  for (const Rank& rank : ranks) rank.sum(5);
  check_violation(cuStreamSynchronize(ranks[0].stream), CUDA_ERROR_ILLEGAL_ADDRESS,
                  "out of bounds");
}

TEST_CASE_METHOD(TwoRanks, "an injected error reaches one rank") {
  simulator_inject_nccl_error(1, ncclRemoteError);
  CHECK(status_of(ranks[1].communicator) == ncclRemoteError);
  CHECK(status_of(ranks[0].communicator) == ncclSuccess);
}

TEST_CASE_METHOD(TwoRanks, "without blocking, a call is in progress until it is polled") {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.size = offsetof(ncclConfig_t, splitShare);
  ncclGetUniqueId(&id);
  const auto join = [&](int number) {
    ncclCommAbort(ranks[number].communicator);
    return ncclCommInitRankConfig(&ranks[number].communicator, 2, id, number, &config);
  };
  CHECK(join(0) == ncclInProgress);
  CHECK(status_of(ranks[0].communicator) == ncclInProgress);

  SECTION("and two ranks on one GPU are refused") {
    join(1);
    CHECK(status_of(ranks[0].communicator) == ncclInvalidUsage);
  }
  SECTION("and only then is its work on the stream") {
    use_gpu(1);
    join(1);
    CHECK(ranks[1].sum(1) == ncclInvalidArgument);
    for (const Rank& rank : ranks) {
      CHECK(status_of(rank.communicator) == ncclSuccess);
      CHECK(rank.sum(1) == ncclInProgress);
    }
    CHECK(ranks[1].result(1) == Ints{kFreshInt});
    for (const Rank& rank : ranks) CHECK(status_of(rank.communicator) == ncclSuccess);
    CHECK(ranks[1].result(1) == Ints{11});
  }
}

}  // namespace simulator::test
