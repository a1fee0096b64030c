#include "compiler/spmd/moves.h"

#include <algorithm>

namespace tilestitch::sharding {
namespace {

/// A mesh axis splits a dim further.
struct Cut {
  std::int64_t axis = 0;
  Split without;
  Split with;
};

/// From the whole dim to `split`.
std::vector<Cut> cuts_to(const Split& split) {
  std::vector<Cut> cuts;
  Split state = split;
  for (Factor& factor : state) factor.axes.clear();
  for (std::size_t i = 0; i < split.size(); ++i) {
    for (const std::int64_t axis : split[i].axes) {
      const Split without = state;
      state[i].axes.push_back(axis);
      cuts.push_back({axis, without, state});
    }
  }
  return cuts;
}

bool has(const Axes& axes, std::int64_t axis) { return std::ranges::count(axes, axis) > 0; }

/// Slices come as soon as they can and gathers as late, so that every collective is small.
class Planner {
 public:
  Planner(const Sharding& from, const Sharding& to, const Sizes& mesh)
      : state_(from), to_(to), to_reduce_(from.partial_axes) {
    for (std::size_t dim = 0; dim < from.dims.size(); ++dim) {
      std::vector<Cut> old_cuts = cuts_to(from.dims[dim]);
      std::vector<Cut> new_cuts = cuts_to(to.dims[dim]);
      const auto [old_end, new_end] =
          std::ranges::mismatch(old_cuts, new_cuts, [&](const Cut& a, const Cut& b) {
            return canonical(a.with, mesh) == canonical(b.with, mesh);
          });
      dims_.push_back(
          {{old_end, old_cuts.end()}, {new_cuts.rbegin(), std::make_reverse_iterator(new_end)}});
    }
    if (from.combiner == to.combiner)
      std::erase_if(to_reduce_, [&](auto axis) { return has(to.partial_axes, axis); });
  }

  std::vector<Move> run() {
    while (cut(false) || cut(true) || all_reduce() || gather()) {
    }
    state_.combiner = to_.combiner;
    for (const std::int64_t axis : to_.partial_axes) {
      if (has(state_.partial_axes, axis)) continue;
      const Sharding before = state_;
      state_.partial_axes.push_back(axis);
      moves_.push_back({std::nullopt, axis, before, state_});
    }
    return std::move(moves_);
  }

 private:
  /// The next of each is last.
  struct Dim {
    std::vector<Cut> to_undo;
    std::vector<Cut> to_make;
  };

  static constexpr std::int64_t kNoDim = -1;

  /// Makes a cut that is next in its dim, if its mesh axis is free, or with `communicates` can be
  /// freed.
  bool cut(bool communicates) {
    for (std::int64_t dim = 0; dim < std::ssize(dims_); ++dim) {
      if (!dims_[dim].to_undo.empty() || dims_[dim].to_make.empty()) continue;
      const std::int64_t axis = dims_[dim].to_make.back().axis;
      const auto holder = std::ranges::find_if(dims_, [&](const Dim& it) {
        return std::ranges::count(it.to_undo, axis, &Cut::axis) > 0;
      });
      if (holder == dims_.end() && !has(to_reduce_, axis))
        return add(std::nullopt, axis, kNoDim, dim);
      if (!communicates) continue;
      if (holder == dims_.end()) return add(Collective::reduce_scatter, axis, kNoDim, dim);
      if (holder->to_undo.back().axis == axis)
        return add(Collective::all_to_all, axis, holder - dims_.begin(), dim);
    }
    return false;
  }

  bool all_reduce() {
    for (const std::int64_t axis : to_reduce_) {
      const auto wants = [&](const Dim& it) {
        return std::ranges::count(it.to_make, axis, &Cut::axis) > 0;
      };
      if (std::ranges::none_of(dims_, wants))
        return add(Collective::all_reduce, axis, kNoDim, kNoDim);
    }
    return false;
  }

  /// A dim that waits to be cut again goes first.
  bool gather() {
    const auto urgency = [](const Dim& it) {
      return it.to_undo.empty() ? 0 : it.to_make.empty() ? 1 : 2;
    };
    const auto next = std::ranges::max_element(dims_, {}, urgency);
    if (next == dims_.end() || next->to_undo.empty()) return false;
    return add(Collective::all_gather, next->to_undo.back().axis, next - dims_.begin(), kNoDim);
  }

  bool add(std::optional<Collective> collective, std::int64_t axis, std::int64_t undone,
           std::int64_t made) {
    Sharding before = state_;
    if (undone != kNoDim) {
      before.dims[undone] = dims_[undone].to_undo.back().with;
      state_.dims[undone] = dims_[undone].to_undo.back().without;
      dims_[undone].to_undo.pop_back();
    }
    if (made != kNoDim) {
      before.dims[made] = dims_[made].to_make.back().without;
      state_.dims[made] = dims_[made].to_make.back().with;
      dims_[made].to_make.pop_back();
    }
    std::erase(to_reduce_, axis);
    std::erase(state_.partial_axes, axis);
    moves_.push_back({collective, axis, std::move(before), state_});
    return true;
  }

  Sharding state_;
  const Sharding& to_;
  Axes to_reduce_;
  std::vector<Dim> dims_;
  std::vector<Move> moves_;
};

}  // namespace

std::vector<Move> plan_moves(const Sharding& from, const Sharding& to, const Sizes& mesh) {
  return from == to ? std::vector<Move>{} : Planner(from, to, mesh).run();
}

double bytes_sent(const Move& move, ir::Value value, const Sizes& mesh) {
  if (!move.collective) return 0;
  const auto ranks = static_cast<double>(mesh[move.mesh_axis]);
  const double bytes = local_bytes(move.before, value, mesh) * (ranks - 1);
  if (move.collective == Collective::all_gather) return bytes;
  return bytes / ranks * (move.collective == Collective::all_reduce ? 2 : 1);
}

}  // namespace tilestitch::sharding
