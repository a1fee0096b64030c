#pragma once

#include <vector>

#include "runtime/comm/group.h"

namespace tilestitch::mpi {

/// How the members of a communicator tell each other that they have left it, for which MPI has no
/// means of its own. Each sends one notice: when it fails, or else when MPI is finalised.
class Notices {
 public:
  /// Every member calls it. The result lasts as long as MPI does.
  static Notices& on(void* ranks);

  /// Numbers this member's collectives, from 1.
  std::int64_t next_turn();
  void send_failure(const std::string& text);
  /// Throws Error if a member has failed, or has ended before its collective number `turn`.
  void expect_all_at(std::int64_t turn);

 private:
  struct Notice {
    std::int64_t turns = 0;
    NoticeText failure{};
  };
  struct Peer {
    int member = 0;
    Notice notice{};
    void* receiving = nullptr;
    void* sending = nullptr;
  };

  explicit Notices(void* ranks);
  void send();
  static void say_farewell();

  void* ranks_;
  Notice own_;
  bool is_sent_ = false;
  std::vector<Peer> peers_;
};

}  // namespace tilestitch::mpi
