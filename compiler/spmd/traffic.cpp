#include "compiler/spmd/traffic.h"

#include <algorithm>
#include <utility>

#include "compiler/ops/views.h"

namespace tilestitch::sharding {
namespace {

using ir::Op;
using ir::Value;

/// Below this, a collective's time is mostly latency.
constexpr std::int64_t kBucketBytes = 1 << 20;

bool can_share(const Move& move, std::int64_t bytes) {
  return move.collective == Collective::all_reduce && bytes < kBucketBytes;
}

}  // namespace

Traffic::Ticket Traffic::start(Value local, Value global, const Move& move, std::string cause) {
  PendingMove pending{move, local.dtype(), to_blocks(local, move, rank_)};
  const double elements =
      local_bytes(move.collective == Collective::all_gather ? move.after : move.before, global,
                  rank_.mesh) /
      static_cast<double>(bytes_of(local.dtype()));
  const std::int64_t bytes = static_cast<std::int64_t>(elements) * bytes_of(pending.blocks.dtype());
  pending.bucket = bucket_for(pending, bytes);
  Bucket& bucket = buckets_[pending.bucket];
  bucket.tickets.push_back(moves_.size());
  bucket.message.bytes += bytes;
  bucket.message.causes.push_back(std::move(cause));
  moves_.push_back(std::move(pending));
  if (!can_share(move, bucket.message.bytes)) send(bucket);
  return moves_.size() - 1;
}

std::size_t Traffic::bucket_for(const PendingMove& pending, std::int64_t bytes) {
  const Move& move = pending.move;
  std::erase_if(open_, [&](std::size_t it) { return buckets_[it].started.node != nullptr; });
  for (const std::size_t bucket : can_share(move, bytes) ? open_ : std::vector<std::size_t>{}) {
    const PendingMove& first = moves_[buckets_[bucket].tickets.front()];
    if (first.move.mesh_axis == move.mesh_axis &&
        first.move.before.combiner == move.before.combiner &&
        first.blocks.dtype() == pending.blocks.dtype()) {
      return bucket;
    }
  }
  buckets_.push_back({{*move.collective, move.mesh_axis}, graph_.origin});
  return open_.emplace_back(buckets_.size() - 1);
}

void Traffic::send(Bucket& bucket) {
  const ir::OriginRef outer = std::exchange(graph_.origin, bucket.origin);
  std::vector<Value> parts;
  Sym offset;
  for (const Ticket ticket : bucket.tickets) {
    PendingMove& pending = moves_[ticket];
    pending.offset = offset;
    offset += element_count(pending.blocks.shape());
    parts.push_back(bucket.tickets.size() == 1
                        ? pending.blocks
                        : ops::reshape(pending.blocks, {offset - pending.offset}));
  }
  const Value all = parts.size() == 1 ? parts.front() : ops::concat(parts, 0);
  const Move& move = moves_[bucket.tickets.front()].move;
  ir::Attributes attributes{{"kind", to_string(*move.collective)},
                            {"mesh_axis", Sym(move.mesh_axis)},
                            {"ranks", Sym(rank_.mesh[move.mesh_axis])}};
  if (reduces(*move.collective)) attributes["with"] = to_string(move.before.combiner);
  bucket.started =
      graph_.add(Op::collective, {ops::copy(all, contiguous_strides(all.shape()))}, attributes);
  messages_.push_back(bucket.message);
  graph_.origin = outer;
}

Value Traffic::await(Ticket ticket) {
  const PendingMove& pending = moves_[ticket];
  Bucket& bucket = buckets_[pending.bucket];
  if (bucket.started.node == nullptr) send(bucket);
  if (bucket.arrived.node == nullptr) bucket.arrived = graph_.add(Op::wait, {bucket.started});
  Value blocks = bucket.arrived;
  if (bucket.tickets.size() > 1) {
    const Shape& shape = pending.blocks.shape();
    blocks = ops::reshape(ops::slice(blocks, 0, pending.offset, element_count(shape)), shape);
  }
  return from_blocks(blocks, pending.dtype, pending.move, rank_);
}

}  // namespace tilestitch::sharding
