#include "runtime/comm/nccl.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstring>

#include "base/check.h"
#include "base/number.h"
#include "runtime/comm/waiting.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::nccl {
namespace {

using cuda::Handle;
namespace driver = cuda::driver;

std::string explain(int status);

const ForeignLibrary& library() {
  static const auto* const instance =
      new ForeignLibrary({"NCCL",
                          {"libnccl.so.2", "/usr/local/cuda/lib64/libnccl.so.2"},
                          "TILESTITCH_NCCL_LIBRARY",
                          explain});
  return *instance;
}

template <class... Args>
using Function = const ForeignFunction<library, Args...>;
using Id = std::array<char, 128>;

constexpr int kOldest = 21700;
constexpr int kInProgress = 7;
constexpr int kBytes = 1;

/// As the oldest version has it. Later ones fill in what they have added.
struct Config {
  std::size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kOldest;
  int blocking = 0;  ///< So that no call can outlast the timeout.
  std::array<int, 3> tuning{INT_MIN, INT_MIN, INT_MIN};
  const char* network = nullptr;
};

// clang-format off
Function<int*> get_version{"ncclGetVersion"};
Function<int> error_string{"ncclGetErrorString"};
Function<Id*> get_id{"ncclGetUniqueId"};
Function<Handle*, int, Id, int, Config*> init_rank{"ncclCommInitRankConfig"};
Function<Handle, int*> get_state{"ncclCommGetAsyncError"};
Function<Handle> abort_all{"ncclCommAbort"};
Function<Handle> destroy{"ncclCommDestroy"};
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

class NcclGroup : public Group, public std::enable_shared_from_this<NcclGroup> {
 public:
  NcclGroup(const std::shared_ptr<Group>& hosts, Device device, std::chrono::seconds timeout)
      : hosts_(hosts),
        size_(hosts->size()),
        device_(device),
        timeout_(timeout),
        stream_(cuda::new_stream(device)) {}

  void connect(const Id& id, std::int64_t member) {
    const cuda::Queue queue(device_);
    Config config;
    Handle handle = nullptr;
    const int status =
        init_rank.attempt(&handle, static_cast<int>(size_), id, static_cast<int>(member), &config);
    const auto release = [this](Handle it) { (is_abandoned_ ? abort_all : destroy).attempt(it); };
    if (handle != nullptr) handle_ = cuda::own(device_, handle, release);
    finish(status);
  }

  std::int64_t size() const override { return size_; }
  Device device() const { return device_; }

  bool can_reduce(Combiner combiner, DType dtype) const override {
    return type_of(dtype) >= 0 && combiner <= (is_float(dtype) ? Combiner::add : Combiner::min);
  }

  /// The rank's own thread stops at its next look. Other processes hear of it through their hosts.
  void abandon(const std::string& /*notice*/) override { is_abandoned_ = true; }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override;

  /// Ends whatever the GPU is still waiting for.
  void abort() {
    is_abandoned_ = true;
    handle_ = nullptr;
  }

  /// Whether `is_done` came true in time. Without that, or after an error, the group is aborted.
  bool poll(Deadline deadline, const std::function<bool(int state)>& is_done) {
    const auto has_finished = [&] {
      if (is_abandoned_) fail<Error>("another rank has stopped");
      int state = 0;
      get_state(handle_.get(), &state);
      check(state);
      return is_done(state);
    };
    const auto look = [&] {
      if (const auto hosts = hosts_.lock()) hosts->expect_no_notice();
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

 private:
  /// Waits until a call has taken effect.
  void finish(int status) {
    if (status != 0 && status != kInProgress) abort();
    check(status);
    const auto is_done = [](int state) { return state != kInProgress; };
    if (status == kInProgress && !poll(Deadline::clock::now() + timeout_, is_done))
      fail<Error>("another rank has not joined in {} s", timeout_.count());
  }

  int enqueue(const Exchange& exchange, const Tensor& operand, const Tensor& result) {
    const auto* from = static_cast<const char*>(operand.raw_data());
    auto* to = static_cast<char*>(result.raw_data());
    if (reduces(exchange.kind)) {
      return (scatters(exchange.kind) ? reduce_scatter : all_reduce)
          .attempt(from, to, result.numel(), type_of(result.dtype()),
                   static_cast<int>(exchange.combiner), handle_.get(), stream_.get());
    }
    const std::int64_t block = bytes_in(result) / size_;
    if (exchange.kind == Collective::all_gather)
      return all_gather.attempt(from, to, block, kBytes, handle_.get(), stream_.get());
    start_group();
    int status = 0;
    const auto note = [&](int latest) {
      status = latest == 0 || latest == kInProgress ? status : latest;
    };
    for (int peer = 0; peer < size_; ++peer) {
      note(send.attempt(from + peer * block, block, kBytes, peer, handle_.get(), stream_.get()));
      note(receive.attempt(to + peer * block, block, kBytes, peer, handle_.get(), stream_.get()));
    }
    const int ending = end_group.attempt();
    return status != 0 ? status : ending;
  }

  std::weak_ptr<Group> hosts_;  ///< Those of threads last for one call.
  std::int64_t size_;
  Device device_;
  std::chrono::seconds timeout_;
  cuda::Owned stream_;
  std::atomic<bool> is_abandoned_{false};
  cuda::Owned handle_;
};

class NcclTransfer : public Transfer {
 public:
  NcclTransfer(std::shared_ptr<NcclGroup> group, cuda::Owned end, std::array<Tensor, 2> held)
      : group_(std::move(group)), end_(std::move(end)), held_(std::move(held)) {}
  NcclTransfer(const NcclTransfer&) = delete;
  NcclTransfer& operator=(const NcclTransfer&) = delete;

  /// The tensors are about to be reused, so the collective must not outlive this.
  ~NcclTransfer() override {
    if (is_done_) return;
    group_->abort();
    driver::synchronize_event.attempt(end_.get());
  }

  void join() override {
    const cuda::Queue queue(group_->device());
    driver::await_event(queue.stream(), end_.get(), 0);
  }

  bool wait(Deadline deadline) override {
    const cuda::Queue queue(group_->device());
    is_done_ = group_->poll(deadline, [&](int /*state*/) {
      const int status = driver::query_event.attempt(end_.get());
      if (status != 0 && status != driver::kNotReady)
        driver::library().report("cuEventQuery", status);
      return status == 0;
    });
    return is_done_;
  }

 private:
  std::shared_ptr<NcclGroup> group_;
  cuda::Owned end_;
  std::array<Tensor, 2> held_;
  bool is_done_ = false;
};

std::unique_ptr<Transfer> NcclGroup::start(const Exchange& exchange, const Tensor& operand,
                                           const Tensor& result) {
  if (is_abandoned_) fail<Error>("another rank has stopped");
  const cuda::Queue queue(device_);
  const cuda::Owned event = cuda::new_event(device_);
  driver::record_event(event.get(), queue.stream());
  driver::await_event(stream_.get(), event.get(), 0);
  finish(enqueue(exchange, operand, result));
  driver::record_event(event.get(), stream_.get());
  return std::make_unique<NcclTransfer>(shared_from_this(), event, std::array{operand, result});
}

}  // namespace

void* handle() { return library().handle(); }

std::shared_ptr<Group> connect(const Communicator& hosts, std::int64_t axis, std::int64_t member,
                               Device device) {
  int version = 0;
  get_version(&version);
  if (version < kOldest)
    fail("NCCL is too old: its version code is {}, not {} or more", version, kOldest);
  Id id{};
  if (member == 0) get_id(&id);
  Communicator::Pending ids = hosts.start({Collective::all_gather, Combiner::add, axis},
                                          Tensor::borrow(&id, DType::u8, {sizeof id}).clone(),
                                          "the all_gather that starts NCCL");
  ids.wait();
  std::memcpy(&id, ids.result().raw_data(), sizeof id);
  const auto group = std::make_shared<NcclGroup>(hosts.groups[axis], device, hosts.timeout);
  try {
    group->connect(id, member);
  } catch (const Error& error) {
    fail<CollectiveError>("NCCL cannot start on {}: {}", device, error.what());
  }
  return group;
}

}  // namespace tilestitch::nccl
