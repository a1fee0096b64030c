// The ranks of one communicator, and the matching of their operations.
#pragma once

#include <deque>
#include <map>

#include "device/work.h"
#include "libraries/collectives.h"

namespace simulator {

class Clique {
 public:
  explicit Clique(int size) : ranks_(size) {}

  int size() const { return int(ranks_.size()); }
  void join_as(int rank, Gpu& gpu);
  /// ncclInProgress until all ranks have joined.
  ncclResult_t status(int rank);

  /// The work stays pending until the peers' parts have come and been exchanged. It depends on
  /// `own_dependencies` others, besides those that this class adds.
  void post(const Part& part, const WorkRef& work, size_t own_dependencies);

  /// Gives all ranks the asynchronous error. As on real GPUs, their streams hang until they abort.
  void fail_all(ncclResult_t error, const std::string& why);
  /// Whether some ranks have started an operation that others have not.
  bool awaits_a_launch() const;
  /// Whether an operation of the rank cannot finish as things are.
  bool is_stuck(int rank) const;
  /// Waits for the rank's operations, and then for all other ranks to leave too.
  void leave(int rank);
  /// Lets the rank's streams go on. Its peers are not told.
  void abort(int rank);

  const std::string& last_error() const { return last_error_; }

 private:
  struct Posted {
    Part part;
    WorkRef work;
    size_t own_dependencies;
  };
  using Queue = std::deque<Posted>;
  struct Rank {
    Gpu* gpu = nullptr;
    ncclResult_t error = ncclSuccess;
    std::vector<Posted> unfinished;
    Queue collectives;
    std::map<int, Queue> sends;
    std::map<int, Queue> receives;
  };

  void take_injected_error(Rank& rank);
  void match(const std::vector<Queue*>& queues);
  void give_up();

  std::vector<Rank> ranks_;
  int joined_ = 0;
  int left_ = 0;
  bool is_broken_ = false;
  std::string last_error_;
};

}  // namespace simulator
