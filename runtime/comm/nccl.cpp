#include "runtime/comm/nccl.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstring>

#include "base/check.h"
#include "base/number.h"
#include "runtime/comm/waiting.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/toolkit.h"

namespace tilestitch::nccl {
namespace {

using cuda::Handle;
namespace driver = cuda::driver;

std::string explain(int status);

const ForeignLibrary& library() {
  static const auto* const instance = new ForeignLibrary(
      {"NCCL", cuda::places_of("libnccl.so.2"), "TILESTITCH_NCCL_LIBRARY", explain});
  return *instance;
}

template <class... Args>
using Function = const ForeignFunction<library, Args...>;
using Id = std::array<char, 128>;

constexpr int kOldest = 21700;
constexpr int kOldestWithGroupAbort = 22200;
constexpr int kInProgress = 7;
constexpr int kBytes = 1;

/// As the oldest version has it. Later ones fill in what they have added.
struct Config {
  std::size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kOldest;
  int blocking = 0;  ///< If not, no call can outlast the timeout.
  std::array<int, 3> tuning{INT_MIN, INT_MIN, INT_MIN};
  const char* network = nullptr;
};

// clang-format off
Function<int*> get_version{"ncclGetVersion"};
Function<int> error_string{"ncclGetErrorString"};
Function<Id*> get_id{"ncclGetUniqueId"};
Function<Handle*, int, Id, int, Config*> init_rank{"ncclCommInitRankConfig"};
Function<Handle, int*> get_state{"ncclCommGetAsyncError"};
Function<Handle> abort_one{"ncclCommAbort"};
Function<> start_group{"ncclGroupStart"};
Function<> end_group{"ncclGroupEnd"};
Function<const void*, void*, std::size_t, int, int, Handle, Handle> all_reduce{"ncclAllReduce"};
Function<const void*, void*, std::size_t, int, int, Handle, Handle> reduce_scatter{"ncclReduceScatter"};
Function<const void*, void*, std::size_t, int, Handle, Handle> all_gather{"ncclAllGather"};
Function<const void*, std::size_t, int, int, Handle, Handle> send{"ncclSend"};
Function<void*, std::size_t, int, int, Handle, Handle> receive{"ncclRecv"};
// clang-format on

std::string explain(int status) { return error_string.attempt<const char*>(status); }

void check(int status) {
  if (status != 0 && status != kInProgress) library().report("NCCL", status);
}

/// Or -1. Its operators have the numbers of our first four combiners.
int type_of(DType dtype) {
  constexpr std::array kTypes{-1, 1, 0, -1, 2, 4, 6, 9, 7, 8};
  return kTypes.at(static_cast<std::size_t>(dtype));
}

/// A rank's communicators, by mesh axis. They share a stream, because the collectives of one GPU
/// must run in one order, and so they also end together.
class Endpoint {
 public:
  Endpoint(Device device, std::chrono::seconds timeout)
      : device_(device), timeout_(timeout), stream_(cuda::new_stream(device)) {}
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  Device device() const { return device_; }
  Handle stream() const { return stream_.get(); }
  Handle communicator(std::size_t axis) const { return communicators_.at(axis); }

  void connect(const Id& id, std::int64_t size, std::int64_t member, bool blocks, Group& hosts) {
    const cuda::Queue queue(device_);
    Config config{.blocking = blocks ? 1 : 0};
    Handle& handle = communicators_.emplace_back();
    const int status =
        init_rank.attempt(&handle, static_cast<int>(size), id, static_cast<int>(member), &config);
    finish(status, &hosts);
  }

  /// The rank's own thread stops at its next look.
  void abandon() { is_abandoned_ = true; }
  void expect_sound() const {
    if (is_abandoned_) fail<Error>("another rank has stopped");
  }

  /// Ends whatever the GPU is still waiting for.
  void abort() {
    abandon();
    owner_ = nullptr;
  }

  /// Whether `is_done` came true in time. Without that, or after an error, it aborts.
  bool poll(Deadline deadline, Group* hosts, const std::function<bool(bool is_busy)>& is_done) {
    const auto has_finished = [&] {
      expect_sound();
      bool is_busy = false;
      for (Handle it : communicators_) {
        int state = 0;
        get_state(it, &state);
        check(state);
        is_busy |= state == kInProgress;
      }
      return is_done(is_busy);
    };
    const auto look = [&] {
      if (hosts != nullptr) hosts->expect_no_notice();
    };
    try {
      if (wait_until(deadline, has_finished, look)) return true;
    } catch (...) {
      abort();
      throw;
    }
    abort();
    return false;
  }

  /// Waits until a call has taken effect.
  void finish(int status, Group* hosts) {
    if (status != 0 && status != kInProgress) abort();
    check(status);
    if (status == kInProgress &&
        !poll(Deadline::clock::now() + timeout_, hosts, std::logical_not{}))
      fail<Error>("another rank has not joined in {} s", timeout_.count());
  }

 private:
  /// By itself, an abort would wait for the other axes' collectives. It also serves after the last
  /// call, as ncclCommDestroy waits for ranks that may drop their mesh much later.
  static void abort_together(Handle all) {
    start_group.attempt();
    for (Handle it : *static_cast<std::vector<Handle>*>(all)) abort_one.attempt(it);
    end_group.attempt();
  }

  Device device_;
  std::chrono::seconds timeout_;
  cuda::Owned stream_;
  std::atomic<bool> is_abandoned_{false};
  std::vector<Handle> communicators_;
  cuda::Owned owner_ = cuda::own(device_, &communicators_, abort_together);
};

class NcclTransfer : public Transfer {
 public:
  NcclTransfer(std::shared_ptr<Endpoint> endpoint, std::weak_ptr<Group> hosts, cuda::Owned end,
               std::array<Tensor, 2> held)
      : endpoint_(std::move(endpoint)),
        hosts_(std::move(hosts)),
        end_(std::move(end)),
        held_(std::move(held)) {}
  NcclTransfer(const NcclTransfer&) = delete;
  NcclTransfer& operator=(const NcclTransfer&) = delete;

  /// The tensors are about to be reused, so the collective must not outlive this.
  ~NcclTransfer() override {
    if (is_done_) return;
    endpoint_->abort();
    driver::synchronize_event.attempt(end_.get());
  }

  void join() override {
    const cuda::Queue queue(endpoint_->device());
    driver::await_event(queue.stream(), end_.get(), 0);
  }

  bool wait(Deadline deadline) override {
    const cuda::Queue queue(endpoint_->device());
    is_done_ = endpoint_->poll(deadline, hosts_.lock().get(), [&](bool /*is_busy*/) {
      const int status = driver::query_event.attempt(end_.get());
      if (status != 0 && status != driver::kNotReady)
        driver::library().report("cuEventQuery", status);
      return status == 0;
    });
    return is_done_;
  }

 private:
  std::shared_ptr<Endpoint> endpoint_;
  std::weak_ptr<Group> hosts_;
  cuda::Owned end_;
  std::array<Tensor, 2> held_;
  bool is_done_ = false;
};

class NcclGroup : public Group {
 public:
  NcclGroup(std::shared_ptr<Endpoint> endpoint, std::size_t axis,
            const std::shared_ptr<Group>& hosts)
      : endpoint_(std::move(endpoint)), axis_(axis), hosts_(hosts), size_(hosts->size()) {}

  std::int64_t size() const override { return size_; }

  bool can_reduce(Combiner combiner, DType dtype) const override {
    return type_of(dtype) >= 0 && combiner <= (is_float(dtype) ? Combiner::add : Combiner::min);
  }

  /// Other processes hear of it through their hosts.
  void abandon(const std::string& /*notice*/) override { endpoint_->abandon(); }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    endpoint_->expect_sound();
    const cuda::Queue queue(endpoint_->device());
    const cuda::Owned event = cuda::new_event(queue.device());
    driver::record_event(event.get(), queue.stream());
    driver::await_event(endpoint_->stream(), event.get(), 0);
    endpoint_->finish(enqueue(exchange, operand, result), hosts_.lock().get());
    driver::record_event(event.get(), endpoint_->stream());
    return std::make_unique<NcclTransfer>(endpoint_, hosts_, event, std::array{operand, result});
  }

 private:
  int enqueue(const Exchange& exchange, const Tensor& operand, const Tensor& result) {
    Handle communicator = endpoint_->communicator(axis_);
    Handle stream = endpoint_->stream();
    const auto* from = static_cast<const char*>(operand.raw_data());
    auto* to = static_cast<char*>(result.raw_data());
    if (reduces(exchange.kind)) {
      return (scatters(exchange.kind) ? reduce_scatter : all_reduce)
          .attempt(from, to, result.numel(), type_of(result.dtype()),
                   static_cast<int>(exchange.combiner), communicator, stream);
    }
    const std::int64_t block = bytes_in(result) / size_;
    if (exchange.kind == Collective::all_gather)
      return all_gather.attempt(from, to, block, kBytes, communicator, stream);
    start_group();
    int status = 0;
    const auto note = [&](int latest) {
      status = latest == 0 || latest == kInProgress ? status : latest;
    };
    for (int peer = 0; peer < size_; ++peer) {
      note(send.attempt(from + peer * block, block, kBytes, peer, communicator, stream));
      note(receive.attempt(to + peer * block, block, kBytes, peer, communicator, stream));
    }
    const int ending = end_group.attempt();
    return status != 0 ? status : ending;
  }

  std::shared_ptr<Endpoint> endpoint_;
  std::size_t axis_;
  std::weak_ptr<Group> hosts_;  ///< Those of threads last for one call.
  std::int64_t size_;
};

/// The first member's, for all along the axis.
Id agree_on_id(const Communicator& hosts, std::int64_t axis, std::int64_t member) {
  Id id{};
  if (member == 0) get_id(&id);
  Communicator::Pending ids = hosts.start({Collective::all_gather, Combiner::add, axis},
                                          Tensor::borrow(&id, DType::u8, {sizeof id}).clone(),
                                          "the all_gather that starts NCCL");
  ids.wait();
  std::memcpy(&id, ids.result().raw_data(), sizeof id);
  return id;
}

}  // namespace

void* handle() { return library().handle(); }

std::vector<std::shared_ptr<Group>> connect(const Communicator& hosts, const Sizes& coordinate,
                                            Device device) {
  int version = 0;
  get_version(&version);
  if (const int oldest = coordinate.size() > 1 ? kOldestWithGroupAbort : kOldest; version < oldest)
    fail("NCCL is too old for this mesh: its version code is {}, not {} or more", version, oldest);
  const bool blocks = version / 100 == 226;  // 2.26 hangs now and then if it does not.
  const auto endpoint = std::make_shared<Endpoint>(device, hosts.timeout);
  std::vector<std::shared_ptr<Group>> groups;
  for (std::int64_t axis = 0; axis < std::ssize(coordinate); ++axis) {
    const Id id = agree_on_id(hosts, axis, coordinate[axis]);
    const std::shared_ptr<Group>& along = hosts.groups[axis];
    try {
      endpoint->connect(id, along->size(), coordinate[axis], blocks, *along);
    } catch (const Error& error) {
      fail<CollectiveError>("NCCL cannot start on {}: {}", device, error.what());
    }
    groups.push_back(std::make_shared<NcclGroup>(endpoint, axis, along));
  }
  return groups;
}

}  // namespace tilestitch::nccl
