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
  Parcel parcel{move, local.dtype(), to_blocks(local, move, rank_)};
  const double elements =
      local_bytes(move.collective == Collective::all_gather ? move.after : move.before, global,
                  rank_.mesh) /
      static_cast<double>(bytes_of(local.dtype()));
  const std::int64_t bytes = static_cast<std::int64_t>(elements) * bytes_of(parcel.blocks.dtype());
  parcel.bucket = bucket_for(parcel, bytes);
  Bucket& bucket = buckets_[parcel.bucket];
  bucket.parcels.push_back(parcels_.size());
  bucket.message.bytes += bytes;
  bucket.message.causes.push_back(std::move(cause));
  parcels_.push_back(std::move(parcel));
  if (!can_share(move, bucket.message.bytes)) send(bucket);
  return parcels_.size() - 1;
}

std::size_t Traffic::bucket_for(const Parcel& parcel, std::int64_t bytes) {
  const Move& move = parcel.move;
  std::erase_if(open_, [&](std::size_t it) { return buckets_[it].started.node != nullptr; });
  for (const std::size_t bucket : can_share(move, bytes) ? open_ : std::vector<std::size_t>{}) {
    const Parcel& first = parcels_[buckets_[bucket].parcels.front()];
    if (first.move.mesh_axis == move.mesh_axis &&
        first.move.before.combiner == move.before.combiner &&
        first.blocks.dtype() == parcel.blocks.dtype()) {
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
  for (const Ticket ticket : bucket.parcels) {
    Parcel& parcel = parcels_[ticket];
    parcel.offset = offset;
    offset += element_count(parcel.blocks.shape());
    parts.push_back(bucket.parcels.size() == 1
                        ? parcel.blocks
                        : ops::reshape(parcel.blocks, {offset - parcel.offset}));
  }
  const Value all = parts.size() == 1 ? parts.front() : ops::concat(parts, 0);
  const Move& move = parcels_[bucket.parcels.front()].move;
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
  const Parcel& parcel = parcels_[ticket];
  Bucket& bucket = buckets_[parcel.bucket];
  if (bucket.started.node == nullptr) send(bucket);
  if (bucket.arrived.node == nullptr) bucket.arrived = graph_.add(Op::wait, {bucket.started});
  Value blocks = bucket.arrived;
  if (bucket.parcels.size() > 1) {
    const Shape& shape = parcel.blocks.shape();
    blocks = ops::reshape(ops::slice(blocks, 0, parcel.offset, element_count(shape)), shape);
  }
  return from_blocks(blocks, parcel.dtype, parcel.move, rank_);
}

}  // namespace tilestitch::sharding
