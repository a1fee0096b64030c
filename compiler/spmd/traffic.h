#pragma once

#include <string>

#include "compiler/spmd/local_moves.h"

namespace tilestitch::sharding {

/// One collective of a sharded program, for people.
struct Message {
  Collective kind = Collective::all_reduce;
  std::int64_t mesh_axis = 0;
  /// Of the whole blocks of the busiest rank, at typical sizes.
  std::int64_t bytes = 0;
  /// More than one if small reductions share it.
  std::vector<std::string> causes{};
};

/// Adds the collectives to a rank's graph. What it decides depends on global shapes alone, so every
/// rank gets the same ones in the same order.
class Traffic {
 public:
  using Ticket = std::size_t;

  Traffic(ir::Graph& graph, const Rank& rank) : graph_(graph), rank_(rank) {}

  /// A small all-reduce waits for others to share a bucket with.
  Ticket start(ir::Value local, ir::Value global, const Move& move, std::string cause);
  ir::Value await(Ticket ticket);

  const std::vector<Message>& messages() const { return messages_; }

 private:
  struct PendingMove {
    Move move;
    DType dtype;
    ir::Value blocks;
    std::size_t bucket = 0;
    Sym offset{};
  };
  struct Bucket {
    Message message;
    ir::OriginRef origin;
    std::vector<Ticket> tickets{};
    ir::Value started{};
    ir::Value arrived{};
  };

  std::size_t bucket_for(const PendingMove& pending, std::int64_t bytes);
  void send(Bucket& bucket);

  ir::Graph& graph_;
  const Rank& rank_;
  std::vector<PendingMove> moves_;
  std::vector<Bucket> buckets_;
  std::vector<std::size_t> open_;
  std::vector<Message> messages_;
};

}  // namespace tilestitch::sharding
