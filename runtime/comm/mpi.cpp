#include "runtime/comm/mpi.h"

#include <array>
#include <atomic>
#include <climits>

#include "base/check.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/mpi_notices.h"
#include "runtime/comm/waiting.h"

namespace tilestitch::mpi {
namespace {

constexpr int kUndefined = -32766;

class MpiTransfer : public Transfer {
 public:
  MpiTransfer(Notices& notices, const Tensor& operand, const Tensor& result)
      : notices_(notices), turn_(notices.next_turn()), held_(new std::array{operand, result}) {}
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;
  /// A collective cannot be cancelled, so an unfinished one keeps its memory for ever.
  ~MpiTransfer() override {
    if (is_done_) delete held_;
  }

  void make_progress() override { is_done_ = is_done_ || has_completed(request); }

  bool wait(Deadline deadline) override {
    const auto is_done = [&] {
      make_progress();
      return is_done_;
    };
    if (!wait_until(deadline, is_done, [&] { notices_.expect_all_at(turn_); }))
      give_up_on_finalizing();
    return is_done_;
  }

  void* request = nullptr;

 private:
  Notices& notices_;
  std::int64_t turn_;
  std::array<Tensor, 2>* held_;
  bool is_done_ = false;
};

/// It is never freed: that takes every rank, and they drop their meshes at different times.
class MpiGroup : public Group {
 public:
  explicit MpiGroup(void* ranks)
      : ranks_(ranks), size_(ask("MPI_Comm_size", ranks)), notices_(Notices::on(ranks)) {
    call("MPI_Comm_set_errhandler", ranks, symbol("ompi_mpi_errors_return"));
  }

  std::int64_t size() const override { return size_; }
  void abandon(const std::string& notice) override { notices_.send_failure(notice); }
  void expect_no_notice() override { notices_.expect_all_at(0); }
  void expect_fit_thread() const override { expect_may_call(); }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    const bool adds = reduces(exchange.kind);
    const std::int64_t units = adds ? result.numel() : bytes_in(result) / size_;
    if (units > INT_MAX) fail<Error>("MPI cannot count a block of {} bytes", bytes_in(result));
    const auto count = static_cast<int>(units);
    void* type = symbol(!adds                          ? "ompi_mpi_byte"
                        : result.dtype() == DType::f32 ? "ompi_mpi_float"
                                                       : "ompi_mpi_double");
    auto transfer = std::make_unique<MpiTransfer>(notices_, operand, result);
    if (adds) {
      call(scatters(exchange.kind) ? "MPI_Ireduce_scatter_block" : "MPI_Iallreduce",
           operand.raw_data(), result.raw_data(), count, type, symbol("ompi_mpi_op_sum"), ranks_,
           &transfer->request);
    } else {
      call(scatters(exchange.kind) ? "MPI_Ialltoall" : "MPI_Iallgather", operand.raw_data(), count,
           type, result.raw_data(), count, type, ranks_, &transfer->request);
    }
    return transfer;
  }

 private:
  void* ranks_;
  std::int64_t size_;
  Notices& notices_;
};

}  // namespace

std::int64_t world_rank() { return ask("MPI_Comm_rank", world()); }
std::int64_t world_size() { return ask("MPI_Comm_size", world()); }

void meet_all(std::chrono::seconds timeout) {
  static std::atomic<bool> has_left_one{false};
  void* const everyone = world();
  if (has_left_one) fail<CollectiveError>("this process has left the making of an earlier mesh");
  try {
    // A process that has left the first barrier still counts in it, but not in the second.
    for (int round = 0; round < 2; ++round) {
      const Deadline deadline = round == 0 ? Deadline::max() : Deadline::clock::now() + timeout;
      void* request = nullptr;
      call("MPI_Ibarrier", everyone, &request);
      if (wait_until(deadline, [&] { return has_completed(request); }, [] {})) continue;
      fail<CollectiveError>("making a mesh timed out: another rank has been gone for {} s",
                            timeout.count());
    }
  } catch (...) {
    has_left_one = true;
    give_up_on_finalizing();
    throw;
  }
}

std::shared_ptr<Group> split_world(std::int64_t line, std::int64_t member) {
  void* ranks = nullptr;
  call("MPI_Comm_split", world(), line < 0 ? kUndefined : static_cast<int>(line),
       static_cast<int>(member), &ranks);
  return line < 0 ? nullptr : std::make_shared<MpiGroup>(ranks);
}

}  // namespace tilestitch::mpi
