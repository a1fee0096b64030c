#include "runtime/comm/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <random>

#include "base/check.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/waiting.h"
#include "runtime/memory.h"

namespace tilestitch {
namespace {

constexpr std::int64_t kSlots = 4;
constexpr std::int64_t kSlotBytes = 1 << 21;

/// Turns count the group's collectives, from 1.
struct Slot {
  alignas(kAlignment) std::atomic<std::int64_t> posted;
  std::atomic<std::int64_t> finished;
  std::int64_t bytes;
  alignas(kAlignment) std::array<char, kSlotBytes> operand;
};

/// One member's part of the file. Only that member writes to it.
struct Mailbox {
  std::array<Slot, kSlots> slots;
  std::atomic<bool> has_notice;
  NoticeText notice;
};

/// Each member locks one byte of the file for as long as it lives.
struct flock life_of(std::int64_t member) {
  struct flock range{};
  range.l_type = F_WRLCK;
  range.l_start = member;
  range.l_len = 1;
  return range;
}

/// Which slot a collective takes, if any, follows from the order of starts and waits. So all
/// members choose alike without a word.
class SharedGroup : public Group {
 public:
  SharedGroup(std::shared_ptr<Group> engine, std::int64_t member, int file)
      : engine_(std::move(engine)),
        member_(member),
        file_(file),
        bytes_(engine_->size() * sizeof(Mailbox)) {
    struct flock life = life_of(member);
    // Without the reservation, a full file system would be a bus error later.
    if (file >= 0 && posix_fallocate(file, 0, static_cast<off_t>(bytes_)) == 0 &&
        fcntl(file, F_OFD_SETLK, &life) == 0) {
      memory_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
  }
  ~SharedGroup() override {
    if (is_usable()) munmap(memory_, bytes_);
    if (file_ >= 0) close(file_);
  }
  SharedGroup(const SharedGroup&) = delete;
  SharedGroup& operator=(const SharedGroup&) = delete;

  bool is_usable() const { return memory_ != MAP_FAILED; }
  std::int64_t size() const override { return engine_->size(); }

  void abandon(const std::string& notice) override {
    Mailbox& own = mailbox(member_);
    notice.copy(own.notice.data(), own.notice.size() - 1);
    own.has_notice = true;
    engine_->abandon(notice);
  }

  void expect_no_notice() override {
    for (std::int64_t member = 0; member < size(); ++member) {
      if (mailbox(member).has_notice) fail<Error>("{}", mailbox(member).notice.data());
    }
  }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    const std::int64_t turn = ++turns_;
    const std::int64_t index = turn % kSlots;
    Slot& own = slot(member_, index);
    if (bytes_in(operand) > kSlotBytes || own.finished != own.posted)
      return engine_->start(exchange, operand, result);
    if (!await_all(index, &Slot::finished, own.posted, Deadline::clock::now() + patience_)) {
      fail<Error>("another rank has not finished an earlier collective in time");
    }
    own.bytes = bytes_in(operand);
    std::memcpy(own.operand.data(), operand.raw_data(), own.bytes);
    own.posted = turn;
    return std::make_unique<SharedTransfer>(*this, turn, exchange, result);
  }

 private:
  struct SharedTransfer : Transfer {
    SharedTransfer(SharedGroup& group, std::int64_t turn, const Exchange& exchange, Tensor result)
        : group(group), turn(turn), exchange(exchange), result(std::move(result)) {}

    bool wait(Deadline deadline) override { return group.finish(*this, deadline); }

    SharedGroup& group;
    std::int64_t turn;
    Exchange exchange;
    Tensor result;
  };

  Mailbox& mailbox(std::int64_t member) const { return static_cast<Mailbox*>(memory_)[member]; }
  Slot& slot(std::int64_t member, std::int64_t index) const { return mailbox(member).slots[index]; }

  bool finish(const SharedTransfer& transfer, Deadline deadline) {
    const std::int64_t index = transfer.turn % kSlots;
    patience_ = deadline - Deadline::clock::now();
    if (!await_all(index, &Slot::posted, transfer.turn, deadline)) return false;
    std::vector<const void*> operands(size());
    for (std::int64_t member = 0; member < size(); ++member) {
      if (slot(member, index).bytes != slot(member_, index).bytes)
        fail<Error>("the ranks have brought tensors of different sizes");
      operands[member] = slot(member, index).operand.data();
    }
    deliver(transfer.exchange, std::move(operands), member_, transfer.result);
    slot(member_, index).finished = transfer.turn;
    return true;
  }

  bool await_all(std::int64_t index, std::atomic<std::int64_t> Slot::* counter, std::int64_t turn,
                 Deadline deadline) {
    for (std::int64_t member = 0; member < size(); ++member) {
      const auto has_come = [&] { return slot(member, index).*counter >= turn; };
      const auto look = [&] {
        struct flock life = life_of(member);
        const bool has_ended = fcntl(file_, F_OFD_GETLK, &life) == 0 && life.l_type == F_UNLCK;
        expect_no_notice();
        if (has_ended && !has_come()) fail<Error>("another rank has ended");
      };
      if (!wait_until(deadline, has_come, look)) return false;
    }
    return true;
  }

  std::shared_ptr<Group> engine_;
  std::int64_t member_;
  int file_;
  std::size_t bytes_;
  void* memory_ = MAP_FAILED;
  std::int64_t turns_ = 0;
  Deadline::duration patience_{};  ///< That of the last wait.
};

}  // namespace

std::shared_ptr<Group> through_shared_memory(std::shared_ptr<Group> engine, std::int64_t member,
                                             std::chrono::seconds timeout) {
  if (engine->size() == 1) return engine;
  const auto hear_all = [communicator = Communicator{{engine}, timeout}](std::int64_t own) {
    return communicator.gather_all(Tensor::from({}, Sizes{own}), "that sets up a mesh")
        .to_vector<std::int64_t>();
  };
  const auto name_for = [](std::int64_t number) { return fmt::format("/tilestitch-{:x}", number); };
  std::random_device device;
  const std::int64_t proposal = std::uniform_int_distribution<std::int64_t>()(device);
  if (member == 0)
    close(shm_open(name_for(proposal).c_str(), O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR));
  const std::shared_ptr<void> unlinks(
      nullptr, [&](void* /*none*/) { shm_unlink(name_for(proposal).c_str()); });
  const std::string name = name_for(hear_all(proposal).front());
  auto shared = std::make_shared<SharedGroup>(engine, member, shm_open(name.c_str(), O_RDWR, 0));
  if (std::ranges::count(hear_all(shared->is_usable() ? 1 : 0), 0) > 0) return engine;
  return shared;
}

}  // namespace tilestitch
