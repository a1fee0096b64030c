#include "distributed/shards.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/check.h"
#include "base/number.h"
#include "base/settings.h"
#include "distributed/ranks.h"
#include "distributed/sharded_call.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

using detail::Ranks;
using detail::ShardedCall;

Tensor part_of(const Tensor& whole, const Block& block) {
  const bool is_empty = std::ranges::count(block.shape, 0) > 0;
  const std::int64_t start =
      is_empty ? 0 : offset_of(block.offset, whole.strides()) * bytes_of(whole.dtype());
  return Tensor::borrow(static_cast<char*>(whole.raw_data()) + start, whole.dtype(), block.shape,
                        whole.strides(), whole.owner(), whole.device());
}

Tensor zeros(const Sizes& shape, DType dtype) {
  Tensor tensor = Tensor::empty(shape, dtype);
  fill_bytes(tensor, 0);
  return tensor;
}

std::vector<Block> blocks_of(const Sizes& shape, const Sizes& mesh, const Placements& placements) {
  std::vector<Block> blocks(ranks_in(mesh));
  for (std::int64_t position = 0; position < std::ssize(blocks); ++position)
    blocks[position] = local_block(shape, mesh, placements, coordinate_of(position, mesh));
  return blocks;
}

/// Gathers the local tensor of every position. They travel padded to the largest block.
std::vector<Tensor> pieces_of_all(const Ranks& ranks, const std::vector<Tensor>& locals,
                                  const std::vector<Block>& blocks, int timeout) {
  if (ranks.are_threads()) return locals;
  Sizes largest = blocks.front().shape;
  for (const Block& it : blocks)
    std::ranges::transform(largest, it.shape, largest.begin(), std::ranges::max);
  const auto front_of = [](const Tensor& padded, const Sizes& shape) {
    return part_of(padded, {shape, Sizes(shape.size(), 0)});
  };
  const Tensor padded = zeros(largest, locals[0].dtype());
  copy_elements(locals[0], front_of(padded, locals[0].shape()));
  std::vector<Tensor> pieces = ranks.gather({padded}, timeout, "of a whole tensor");
  for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i] = front_of(pieces[i], blocks[i].shape);
  return pieces;
}

Tensor assemble(const std::vector<Tensor>& pieces, const std::vector<Block>& blocks,
                const Sizes& shape, const Sizes& mesh, const Placements& placements) {
  const ResolvedPlacements resolved = resolve_placements(placements, std::ssize(shape), mesh);
  std::map<Sizes, std::vector<Tensor>> terms;  // By offset.
  for (std::int64_t position = 0; position < std::ssize(pieces); ++position) {
    const Sizes coordinate = coordinate_of(position, mesh);
    const auto is_copy = [&](std::int64_t axis) {
      return coordinate[axis] > 0 && placements[axis] == Placement(Replicate{});
    };
    if (pieces[position].numel() == 0 || std::ranges::any_of(all_axes(std::ssize(mesh)), is_copy))
      continue;
    terms[blocks[position].offset].push_back(pieces[position].to({}).clone());
  }
  constexpr std::array kCombiners{Combiner::add, Combiner::max, Combiner::min};
  Tensor whole = Tensor::empty(shape, pieces.front().dtype());
  for (const auto& [offset, all] : terms) {
    std::vector<const void*> addresses(all.size());
    std::ranges::transform(all, addresses.begin(), &Tensor::raw_data);
    if (all.size() > 1)
      fold(kCombiners.at(static_cast<int>(resolved.reduction)), addresses, all.front());
    copy_elements(all.front(), part_of(whole, {all.front().shape(), offset}));
  }
  return whole;
}

/// Lays the local shapes of all positions end to end. It gives the global shape too.
std::vector<Block> blocks_from(const std::vector<Sizes>& shapes, const Ranks& ranks,
                               const PartitionSpec& spec, Sizes& global) {
  std::vector<Block> blocks(shapes.size());
  for (std::size_t dim = 0; dim < spec.size(); ++dim) {
    const auto piece_at = [&](std::int64_t position) {
      return evaluate(take(to_shape(coordinate_of(position, ranks.shape)), spec[dim]), {});
    };
    std::map<Sizes, std::int64_t> firsts;  // The first position that has each piece.
    for (std::int64_t position = 0; position < std::ssize(shapes); ++position) {
      const std::int64_t first = firsts.try_emplace(piece_at(position), position).first->second;
      if (shapes[first][dim] == shapes[position][dim]) continue;
      fail("rank {} has the shape {} and rank {} has {}, but they must agree in dim {}",
           ranks.ids[first], bracketed(shapes[first]), ranks.ids[position],
           bracketed(shapes[position]), dim);
    }
    std::map<Sizes, std::int64_t> starts;
    std::int64_t& total = global.emplace_back();
    for (const auto& [piece, position] : firsts)
      starts[piece] = std::exchange(total, total + shapes[position][dim]);
    for (std::int64_t position = 0; position < std::ssize(shapes); ++position) {
      blocks[position].shape = shapes[position];
      blocks[position].offset.push_back(starts[piece_at(position)]);
    }
  }
  return blocks;
}

void expect_fitting(const std::vector<Tensor>& locals, const Ranks& ranks,
                    const Placements& placements, const std::optional<Sizes>& shape) {
  const Sizes positions = ranks.local_positions();
  if (locals.empty() || locals.size() != positions.size())
    fail("this process has {} rank(s), but there are {} local tensor(s)", positions.size(),
         locals.size());
  const Tensor& first = locals.front();
  for (std::size_t i = 0; i < locals.size(); ++i) {
    const Sizes wanted = shape ? local_block(*shape, ranks.shape, placements,
                                             coordinate_of(positions[i], ranks.shape))
                                     .shape
                               : locals[i].shape();
    if (locals[i].dtype() == first.dtype() && locals[i].shape() == wanted &&
        wanted.size() == first.shape().size())
      continue;
    fail("rank {} has {}, which does not fit {}", ranks.ids[positions[i]], describe(locals[i]),
         shape ? fmt::format("{}{} as {}", first.dtype(), bracketed(*shape), placements)
               : "the first rank's " + describe(first));
  }
}

/// The local shape of every position.
std::vector<Sizes> shapes_of_all(const Ranks& ranks, const std::vector<Tensor>& locals,
                                 const Placements& placements, int timeout) {
  ranks.agree(fmt::format("joins {} tensors of {} dim(s) as {}", locals[0].dtype(),
                          locals[0].shape().size(), placements),
              timeout);
  std::vector<Tensor> own(locals.size());
  std::ranges::transform(locals, own.begin(), [](const Tensor& it) {
    return Tensor::from({std::ssize(it.shape())}, it.shape());
  });
  std::vector<Sizes> shapes;
  for (const Tensor& it : ranks.gather(own, timeout, "of local shapes"))
    shapes.push_back(it.to_vector<std::int64_t>());
  return shapes;
}

}  // namespace

Placements or_replicated(const Placements& placements, const Sizes& mesh) {
  return placements.empty() ? Placements(mesh.size()) : placements;
}

std::vector<Tensor> views_for_ranks(const Tensor& whole, const Mesh& mesh,
                                    const Placements& placements) {
  if (whole.raw_data() == nullptr && std::ranges::count(whole.shape(), 0) == 0)
    fail("a tensor without memory cannot be distributed");
  const ResolvedPlacements resolved =
      resolve_placements(placements, "a tensor", to_shape(whole.shape()), mesh.shape());
  std::vector<Tensor> views;
  for (const std::int64_t position : Ranks::of(mesh).local_positions()) {
    const Sizes coordinate = coordinate_of(position, mesh.shape());
    const Block block = local_block(whole.shape(), mesh.shape(), placements, coordinate);
    const auto is_later = [&](std::int64_t axis) { return coordinate[axis] > 0; };
    const bool adds_nothing = resolved.reduction == Reduction::sum &&
                              std::ranges::any_of(resolved.partial_axes, is_later);
    views.push_back(adds_nothing ? zeros(block.shape, whole.dtype()) : part_of(whole, block));
  }
  return views;
}

ShardedTensor distribute_tensor(const Tensor& whole, const Mesh& mesh,
                                const Placements& placements) {
  return ShardedCall(mesh, ShardedCall::Kind::local).run([&] {
    const Placements all = or_replicated(placements, mesh.shape());
    std::vector<Tensor> locals = views_for_ranks(whole, mesh, all);
    for (std::size_t i = 0; i < locals.size(); ++i) {
      const Device device = Ranks::of(mesh).device_of(i);
      locals[i] = locals[i].device() == device ? locals[i].clone() : locals[i].to(device);
    }
    return Ranks::tensor(mesh, whole.shape(), whole.dtype(), all, std::move(locals));
  });
}

ShardedTensor::ShardedTensor(Mesh mesh, Sizes shape, DType dtype, Placements placements,
                             std::vector<Tensor> locals)
    : mesh_(std::move(mesh)),
      shape_(std::move(shape)),
      dtype_(dtype),
      placements_(std::move(placements)),
      locals_(std::move(locals)) {}

ShardedTensor ShardedTensor::from_local(const std::vector<Tensor>& locals, const Mesh& mesh,
                                        const Placements& placements,
                                        const std::optional<Sizes>& shape, const Options& options) {
  const Ranks& ranks = Ranks::of(mesh);
  if (ranks.local_positions().empty() && !locals.empty())
    return {mesh, shape.value_or(locals[0].shape()), locals[0].dtype(), placements, {}};
  if (shape) {
    ShardedCall(mesh, ShardedCall::Kind::local).run([&] {
      expect_fitting(locals, ranks, placements, shape);
    });
    return {mesh, *shape, locals[0].dtype(), placements, locals};
  }
  const int timeout = resolve(options).timeout;
  const std::vector<Sizes> shapes =
      ShardedCall(mesh, ShardedCall::Kind::collective, timeout).run([&] {
        expect_fitting(locals, ranks, placements, shape);
        return shapes_of_all(ranks, locals, placements, timeout);
      });
  // A second collective call, so that the mesh stays usable if the shapes do not fit together.
  return ShardedCall(mesh, ShardedCall::Kind::collective, timeout).run([&] {
    const Tensor& first = locals.front();
    Sizes global;
    const std::vector<Block> blocks = blocks_from(
        shapes, ranks,
        resolve_placements(placements, "a tensor", to_shape(first.shape()), mesh.shape()).spec,
        global);
    ranks.agree(fmt::format("joins tensors to {}", bracketed(global)), timeout);
    if (std::ranges::equal(shapes, blocks_of(global, mesh.shape(), placements), {}, {},
                           &Block::shape))
      return ShardedTensor(mesh, global, first.dtype(), placements, locals);
    return distribute_tensor(assemble(pieces_of_all(ranks, locals, blocks, timeout), blocks, global,
                                      mesh.shape(), placements),
                             mesh, placements);
  });
}

Tensor ShardedTensor::local(std::optional<std::int64_t> rank) const {
  const Sizes own = mesh_.local_ranks();
  if (!rank) return own.empty() ? Tensor::empty({0}, dtype_) : locals_.front();
  const auto found = std::ranges::find(own, *rank);
  if (found == own.end())
    fail("rank {} is not in this process, which has {}", *rank, bracketed(own));
  return locals_[found - own.begin()];
}

Tensor ShardedTensor::full(const Options& options) const {
  if (locals_.empty()) fail("this process is outside the mesh, and has no part of the tensor");
  const Ranks& ranks = Ranks::of(mesh_);
  const int timeout = resolve(options).timeout;
  return ShardedCall(mesh_, ShardedCall::Kind::collective, timeout).run([&] {
    ranks.agree(fmt::format("gathers {}{} as {}", dtype_, bracketed(shape_), placements_), timeout);
    const std::vector<Block> blocks = blocks_of(shape_, mesh_.shape(), placements_);
    return assemble(pieces_of_all(ranks, locals_, blocks, timeout), blocks, shape_, mesh_.shape(),
                    placements_)
        .to(ranks.device_of(0));
  });
}

}  // namespace tilestitch
