#include "runtime/comm/mpi_notices.h"

#include <thread>
#include <utility>

#include "base/check.h"
#include "runtime/comm/mpi_library.h"

namespace tilestitch::mpi {
namespace {

constexpr int kTag = 0;

std::vector<Notices*>& all_notices() {
  static auto* const all = new std::vector<Notices*>;  // Never destroyed: it is used at exit.
  return *all;
}

}  // namespace

Notices& Notices::on(void* ranks) {
  const std::scoped_lock lock(one_at_a_time());
  if (all_notices().empty()) before_finalizing(say_farewell);
  return *all_notices().emplace_back(new Notices(ranks));
}

Notices::Notices(void* ranks) : ranks_(ranks) {
  const int size = ask("MPI_Comm_size", ranks);
  const int own = ask("MPI_Comm_rank", ranks);
  void* const byte = symbol("ompi_mpi_byte");
  for (int member = 0; member < size; ++member) {
    if (member != own) peers_.push_back({member});
  }
  // MPI connects two ranks at their first message, and needs both for that. A rank that has failed
  // may not call it again, so they all connect now.
  std::vector<char> greetings(2 * peers_.size() + 2);
  void* greeting = nullptr;
  call("MPI_Ialltoall", greetings.data(), 1, byte, &greetings[size], 1, byte, ranks, &greeting);
  call("MPI_Wait", &greeting, kIgnoreStatus);
  for (Peer& it : peers_)
    call("MPI_Irecv", &it.notice, int{sizeof(Notice)}, byte, it.member, kTag, ranks, &it.receiving);
}

std::int64_t Notices::next_turn() {
  const std::scoped_lock lock(one_at_a_time());
  return ++own_.turns;
}

void Notices::send_failure(const std::string& text) {
  const std::scoped_lock lock(one_at_a_time());
  if (is_sent_) return;
  text.copy(own_.failure.data(), own_.failure.size() - 1);
  if (may_call()) send();
}

void Notices::expect_all_at(std::int64_t turn) {
  const std::scoped_lock lock(one_at_a_time());
  for (Peer& it : peers_) {
    if (!has_completed(it.receiving)) continue;
    if (it.notice.failure.front() != '\0') fail<Error>("{}", it.notice.failure.data());
    if (it.notice.turns < turn) fail<Error>("another rank has ended");
  }
}

/// A message this short leaves at once. If one cannot, its receiver is left to its timeout.
void Notices::send() {
  if (std::exchange(is_sent_, true)) return;
  for (Peer& it : peers_) {
    it.sending = symbol("ompi_request_null");
    attempt("MPI_Isend", &own_, int{sizeof own_}, symbol("ompi_mpi_byte"), it.member, kTag, ranks_,
            &it.sending);
  }
}

/// MPI may end only when every message has arrived.
void Notices::say_farewell() {
  const std::scoped_lock lock(one_at_a_time());
  const auto finish = [](void*& request) {
    // MPI_Wait would keep a core from the ranks that are still at work.
    for (int flag = 0; attempt("MPI_Test", &request, &flag, kIgnoreStatus) == 0 && flag == 0;)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  for (Notices* notices : all_notices()) notices->send();
  for (Notices* notices : all_notices()) {
    for (Peer& it : notices->peers_) {
      finish(it.sending);
      finish(it.receiving);
    }
  }
}

}  // namespace tilestitch::mpi
