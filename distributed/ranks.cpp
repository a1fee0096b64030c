#include "distributed/ranks.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "base/check.h"
#include "base/hash.h"
#include "base/placements.h"
#include "base/settings.h"
#include "runtime/comm/threads.h"
#include "runtime/cpu/threads.h"
#include "runtime/target.h"

namespace tilestitch::detail {
namespace {

/// What a rank tells all others. It has a fixed size, so that one all-gather carries any message.
/// The digest is of the whole description, of which `text` may hold only the start.
struct Announcement {
  explicit Announcement(const std::string& description = {})
      : digest(tilestitch::digest({description})) {
    description.copy(text.data(), text.size() - 1);
  }

  std::string_view kind() const { return split(text.data(), ' ').front(); }

  Digest digest;
  std::int64_t seed = 0;
  std::int64_t failed_calls = 0;
  bool is_refusal = false;
  std::array<char, 479> text{};
};

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<Announcement> announce(const Ranks& ranks, Announcement own, int timeout,
                                   const std::string& purpose) {
  const Tensor bytes = Tensor::borrow(&own, DType::u8, {sizeof own}).clone();
  std::vector<Announcement> all;
  for (const Tensor& it : ranks.gather({bytes}, timeout, purpose))
    std::memcpy(&all.emplace_back(), it.raw_data(), sizeof own);
  return all;
}

/// Returns the first rank's announcement. All ranks see the same ones, so all throw or none does.
Announcement compare_calls(const Ranks& ranks, Announcement own, int timeout) {
  Lockstep& lockstep = *ranks.lockstep();
  own.failed_calls = lockstep.failed_calls;
  const std::vector<Announcement> all =
      announce(ranks, own, timeout, "that compares the ranks' calls");
  ++lockstep.comparisons;
  const auto rank_of = [&](auto announcement) { return ranks.ids[announcement - all.begin()]; };
  const auto first_unlike = [&](auto member) {
    return std::ranges::find_if(all, [&](const Announcement& it) {
      return std::invoke(member, it) != std::invoke(member, all[0]);
    });
  };
  if (const auto other = first_unlike(&Announcement::failed_calls); other != all.end()) {
    const std::string cause = fmt::format(
        "{} call(s) have failed on rank {} and {} on rank {}, so they may be at different requests",
        all[0].failed_calls, ranks.ids[0], other->failed_calls, rank_of(other));
    lockstep.abandon(cause);
    fail<CollectiveError>("{}", cause);
  }
  const auto refusal = std::ranges::find_if(all, &Announcement::is_refusal);
  const auto other = first_unlike(&Announcement::digest);
  lockstep.has_comparison_failed = refusal != all.end() || other != all.end();
  if (!lockstep.has_comparison_failed) return all[0];
  ++lockstep.failed_calls;
  if (refusal != all.end())
    fail("rank {} has refused the call: {}", rank_of(refusal), refusal->text.data());
  if (first_unlike(&Announcement::kind) != all.end())
    lockstep.abandon("the ranks have made calls of different kinds");
  fail("the ranks disagree:\n  rank {} {}\n  rank {} {}", ranks.ids[0], all[0].text.data(),
       rank_of(other), other->text.data());
}

}  // namespace

Ranks::Ranks(Sizes shape, std::vector<std::string> names, Sizes ids)
    : shape(std::move(shape)), names(std::move(names)), ids(std::move(ids)) {
  const Sizes& sizes = this->shape;
  if (sizes.empty()) fail("a mesh needs an axis");
  expect_mesh_shape(sizes);
  const auto are_distinct = [](const auto& all) {
    return std::set(all.begin(), all.end()).size() == all.size();
  };
  if (!this->names.empty() && (this->names.size() != sizes.size() || !are_distinct(this->names))) {
    fail("the mesh {} needs {} different name(s), not {}", bracketed(sizes), sizes.size(),
         bracketed(this->names));
  }
  if (this->ids.empty()) this->ids = all_axes(ranks_in(sizes));
  if (std::ssize(this->ids) != ranks_in(sizes) || !are_distinct(this->ids) ||
      std::ranges::min(this->ids) < 0) {
    fail("the mesh {} needs {} different ranks, not {}", bracketed(sizes), ranks_in(sizes),
         bracketed(this->ids));
  }
}

Mesh Ranks::mesh_of(Ranks ranks, std::optional<Link> link) {
  if (link && link->position && !ranks.lockstep_)
    ranks.lockstep_ = std::make_shared<Lockstep>(ranks.ids.at(*link->position), link->groups);
  ranks.link_ = std::move(link);
  if (ranks.threads == 0) ranks.threads = ranks.share_cores(resolve({}).timeout);
  return Mesh(std::make_shared<const Ranks>(std::move(ranks)));
}

ShardedTensor Ranks::tensor(Mesh mesh, Sizes shape, DType dtype, Placements placements,
                            std::vector<Tensor> locals) {
  return {std::move(mesh), std::move(shape), dtype, std::move(placements), std::move(locals)};
}

Sizes Ranks::local_positions() const {
  if (are_threads()) return all_axes(std::ssize(ids));
  return link_->position ? Sizes{*link_->position} : Sizes{};
}

Mesh Ranks::sub(const std::vector<std::string>& wanted) const {
  Axes axes;
  for (const std::string& name : wanted) {
    axes.push_back(std::ranges::find(names, name) - names.begin());
    if (axes.back() == std::ssize(names))
      fail("the mesh has no axis '{}'; its axes are {}", name, bracketed(names));
  }
  const Sizes own = local_positions();
  const Shape here = to_shape(coordinate_of(own.empty() ? 0 : own.front(), shape));
  Ranks part(evaluate(take(to_shape(shape), axes), {}), wanted, {});
  for (std::int64_t& id : part.ids) {
    Shape there = here;
    const Sizes within = coordinate_of(id, part.shape);
    for (std::size_t i = 0; i < axes.size(); ++i) there[axes[i]] = within[i];
    id = ids[flatten_index(there, to_shape(shape)).constant()];
  }
  part.lockstep_ = lockstep_;
  part.gpus_ = gpus_;
  part.threads = are_threads() ? 0 : threads;
  std::optional<Link> link = are_threads() ? std::nullopt : std::optional(Link{});
  if (link && !own.empty()) {
    link->position = flatten_index(take(here, axes), to_shape(part.shape)).constant();
    for (const std::int64_t axis : axes) link->groups.push_back(link_->groups[axis]);
  }
  return mesh_of(std::move(part), std::move(link));
}

Mesh Ranks::on_cuda(std::vector<int> gpus) const {
  const Sizes own = local_positions();
  if (gpus.empty() && are_threads()) gpus.assign(own.begin(), own.end());
  if (gpus.empty() && !own.empty()) {
    const std::vector<Announcement> all = announce(
        *this, Announcement(host_name()), resolve({}).timeout, "that finds the ranks' hosts");
    const auto before = std::ranges::count(all.begin(), all.begin() + own[0], digest({host_name()}),
                                           &Announcement::digest);
    // A launcher may have shown each rank only its own GPU.
    gpus = {cuda_device_count() == 1 ? 0 : static_cast<int>(before)};
  }
  if (gpus.size() != own.size() || std::set(gpus.begin(), gpus.end()).size() != own.size()) {
    fail("this process has {} rank(s), which need as many different GPUs, not [{}]", own.size(),
         join(gpus));
  }
  Ranks ranks = *this;
  ranks.gpu_links_ = std::make_shared<GpuLinks>();
  for (std::size_t i = 0; i < own.size(); ++i)
    ranks.gpus_[ids[own[i]]] = runnable_target(to_string(Device::cuda(gpus[i]))).device;
  return mesh_of(std::move(ranks), link_);
}

Device Ranks::device_of(std::size_t local) const {
  return gpus_.empty() ? Device() : gpus_.at(ids[local_positions().at(local)]);
}

bool Ranks::is_same(const Ranks& other) const {
  return shape == other.shape && ids == other.ids && are_threads() == other.are_threads() &&
         gpus_ == other.gpus_;
}

void Ranks::compute(int timeout, const Body& body) const {
  if (gpus_.empty()) return run(timeout, body);
  std::vector<GpuLinks::Member> members;
  for (const std::int64_t position : local_positions())
    members.push_back({device_of(members.size()), coordinate_of(position, shape)});
  gpu_links_->run(members, [&](const Body& on_hosts) { run(timeout, on_hosts); }, body);
}

void Ranks::run(int timeout, const Body& body) const {
  if (are_threads()) return run_ranks_in_threads(shape, std::chrono::seconds(timeout), body);
  if (lockstep_) lockstep_->run([&] { body(0, {link_->groups, std::chrono::seconds(timeout)}); });
}

std::vector<Tensor> Ranks::gather(const std::vector<Tensor>& locals, int timeout,
                                  const std::string& purpose) const {
  if (are_threads()) return locals;
  std::vector<Tensor> all;
  run(timeout, [&](std::size_t /*local*/, const Communicator& communicator) {
    const Tensor& own = locals.front();
    const Tensor stacked = communicator.gather_all(own, purpose);
    for (std::int64_t position = 0; position < std::ssize(ids); ++position) {
      all.push_back(
          Tensor::borrow(static_cast<char*>(stacked.raw_data()) + position * bytes_in(own),
                         own.dtype(), own.shape(), {}, stacked.owner()));
    }
  });
  return all;
}

std::int64_t Ranks::agree(const std::string& description, int timeout, std::int64_t seed) const {
  if (!lockstep_) return seed;
  Announcement own(description);
  own.seed = seed;
  return compare_calls(*this, own, timeout).seed;
}

void Ranks::refuse(const std::string& cause, int timeout) const {
  Announcement own(cause);
  own.is_refusal = true;
  compare_calls(*this, own, timeout);
}

int Ranks::share_cores(int timeout) const {
  auto sharers = std::ssize(ids);
  if (!are_threads() && link_->position) {
    // A launcher may have bound each rank to cores of its own.
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    const std::string place =
        to_string(digest({host_name(), {reinterpret_cast<const char*>(&cores), sizeof cores}}));
    sharers = std::ranges::count(
        announce(*this, Announcement(place), timeout, "that finds the ranks' hosts"),
        digest({place}), &Announcement::digest);
  }
  return static_cast<int>(std::max<std::int64_t>(usable_threads(0) / sharers, 1));
}

}  // namespace tilestitch::detail
