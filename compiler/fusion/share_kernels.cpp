#include "compiler/fusion/share_kernels.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "base/interruption.h"
#include "base/text.h"
#include "compiler/fusion/pattern.h"

namespace tilestitch::fusion {
namespace {

using Role = Kernel::Buffer::Role;

/// Offsets cost next to nothing as arguments. But three kernels that differ only in them are
/// usually those of queries, keys and values. It takes more to suggest an unrolled loop.
constexpr std::size_t kFewestForOffsets = 4;
/// Sizes that are not constants cost some speed, so it takes this many different shapes.
constexpr std::size_t kFewestForSizes = 8;
/// A GPU takes only so many arguments.
constexpr std::size_t kMostNewParameters = 64;

/// Kernels with one pattern.
struct Cluster {
  std::vector<int> kernels;
  std::vector<Pattern> patterns;
};

/// What the launches of a kernel become.
struct Redirection {
  int kernel = 0;
  Sizes sizes{};              ///< They follow its own.
  std::vector<int> tables{};  ///< Buffers, which go before its own.
};

/// The power of two above each loop's extent. One config suits all kernels that agree in these.
std::string magnitudes_of(const PlannedKernel& planned) {
  const Kernel& kernel = planned.kernel;
  Shape extents = extents_of(kernel.outer);
  for (const Stage& stage : kernel.stages) extents = concatenated(extents, extents_of(stage.loops));
  if (kernel.anchor) extents = concatenated(extents, {kernel.anchor->depth, kernel.anchor->keys});
  // A short loop is twice as fast if it is unrolled, so it keeps its very extent.
  const std::int64_t longest_unrolled = kernel.anchor ? 0 : 31;
  const auto magnitude = [&](std::int64_t it) {
    return it <= longest_unrolled ? -it : std::bit_width(static_cast<std::uint64_t>(it));
  };
  return join(evaluate(extents, bind_size_parameters(planned.typical_sizes)), " ", magnitude);
}

/// Packed weights, windows and routes are laid out for constant sizes.
bool can_vary_in_size(const Kernel& kernel) {
  return !kernel.anchor || (kernel.anchor->op != ir::Op::packed_matmul && !kernel.anchor->windows &&
                            !kernel.anchor->gathered && !kernel.anchor->is_routed());
}

/// Makes the one kernel of a cluster, from the member in its middle.
class Merger {
 public:
  Merger(const Cluster& cluster, const std::vector<PlannedKernel>& all)
      : cluster_(cluster),
        middle_(cluster.kernels.size() / 2),
        merged_(all[cluster.kernels[middle_]]) {
    merged_.launches = 0;
    for (const int id : cluster.kernels) merged_.launches += all[id].launches;
  }

  /// Adds any tables of literals to the plan. Gives nothing if the members differ in too many ways.
  std::optional<PlannedKernel> merge(Varying varying, Plan& plan) {
    Shape expressions;
    for (std::size_t parameter = 0; parameter < cluster_.patterns[0].integers.size(); ++parameter) {
      Sizes values;
      for (const Pattern& it : cluster_.patterns) values.push_back(it.integers[parameter]);
      expressions.push_back(expression_for(std::move(values)));
    }
    if (parameters_.size() > kMostNewParameters) return std::nullopt;
    merged_.kernel = with_parameters(merged_.kernel, varying, expressions);
    for (const auto& [dtype, ids] : differing_literals()) load_from_table(dtype, ids, plan);
    merged_.kernel.size_parameters += static_cast<int>(parameters_.size());
    for (const Sizes& values : parameters_) merged_.typical_sizes.push_back(values[middle_]);
    return std::move(merged_);
  }

  Redirection redirection_of(std::size_t member, int kernel) const {
    Redirection redirection{.kernel = kernel, .tables = tables_};
    for (const Sizes& values : parameters_) redirection.sizes.push_back(values[member]);
    return redirection;
  }

 private:
  /// `least + step * n`. That keeps n from being negative, shows emitters how the values are
  /// aligned, and lets all that move together share one n.
  Sym expression_for(Sizes values) {
    const std::int64_t least = std::ranges::min(values);
    std::int64_t step = 0;
    for (const std::int64_t it : values) step = std::gcd(step, it - least);
    if (step == 0) return least;
    for (std::int64_t& it : values) it = (it - least) / step;
    const auto position = std::ranges::find(parameters_, values) - parameters_.begin();
    if (position == std::ssize(parameters_)) parameters_.push_back(std::move(values));
    return least + step * Sym::symbol(size_parameter(merged_.kernel.size_parameters + position));
  }

  std::map<DType, std::vector<int>> differing_literals() const {
    const auto bits_of = [](Number number) {
      return std::visit([](auto it) { return std::bit_cast<std::int64_t>(it); }, number);
    };
    std::map<DType, std::vector<int>> ids;
    for (int id = 0; id < std::ssize(merged_.kernel.instructions); ++id) {
      const Instruction& it = merged_.kernel.instructions[id];
      const auto differs = [&](const Pattern& other) {
        return bits_of(other.literals[id]) != bits_of(it.number);
      };
      if (std::ranges::any_of(cluster_.patterns, differs)) ids[it.dtype].push_back(id);
    }
    return ids;
  }

  /// The table has a row for each member, and becomes the kernel's first input.
  void load_from_table(DType dtype, const std::vector<int>& ids, Plan& plan) {
    Sizes members(cluster_.kernels.size());
    std::iota(members.begin(), members.end(), 0);
    const Tensor table = Tensor::empty({std::ssize(members) * std::ssize(ids)}, dtype);
    for (std::int64_t at = 0; const Pattern& pattern : cluster_.patterns) {
      for (const int id : ids) write_element(table.raw_data(), dtype, at++, pattern.literals[id]);
    }
    tables_.insert(tables_.begin(), static_cast<int>(plan.buffers.size()));
    plan.buffers.push_back(
        {Plan::Buffer::Storage::constant, dtype, {table.numel()}, {1}, false, table});

    Kernel& kernel = merged_.kernel;
    kernel.buffers.insert(kernel.buffers.begin(), {Role::input, dtype, table.numel()});
    merged_.is_plan_input.insert(merged_.is_plan_input.begin(), false);
    for (Instruction& it : kernel.instructions) {
      if (it.buffer != Instruction::kNone) ++it.buffer;
    }
    if (kernel.anchor) {
      for (Anchor::Matrix& matrix : kernel.anchor->operands) ++matrix.buffer;
    }
    for (Sym index = expression_for(members) * std::ssize(ids); const int id : ids) {
      kernel.instructions[id] = {
          .kind = Instruction::Kind::load, .dtype = dtype, .buffer = 0, .index = index};
      index += 1;
    }
  }

  const Cluster& cluster_;
  std::size_t middle_;
  PlannedKernel merged_;
  std::vector<Sizes> parameters_;  ///< The value of each new one, for each member.
  std::vector<int> tables_;
};

/// In the order of their first members.
std::vector<Cluster> find_clusters(const std::vector<PlannedKernel>& kernels, Varying varying) {
  std::vector<Cluster> clusters;
  std::map<std::string, std::size_t> positions;
  for (int id = 0; id < std::ssize(kernels); ++id) {
    poll_interruption();
    if (const auto& anchor = kernels[id].kernel.anchor; anchor && anchor->rule) continue;
    if (varying == Varying::sizes && !can_vary_in_size(kernels[id].kernel)) continue;
    Pattern pattern = pattern_of(kernels[id].kernel, varying);
    const std::string key =
        fmt::format("{} {} {}", std::exchange(pattern.text, {}), kernels[id].kernel.size_parameters,
                    magnitudes_of(kernels[id]));
    const auto [entry, is_new] = positions.try_emplace(key, clusters.size());
    Cluster& cluster = is_new ? clusters.emplace_back() : clusters[entry->second];
    cluster.kernels.push_back(id);
    cluster.patterns.push_back(std::move(pattern));
  }
  return clusters;
}

bool is_worth_merging(const Cluster& cluster, const std::vector<PlannedKernel>& all,
                      Varying varying) {
  if (varying == Varying::offsets) return cluster.kernels.size() >= kFewestForOffsets;
  if (cluster.kernels.size() < kFewestForSizes) return false;
  std::set<std::string> shapes;
  for (const int id : cluster.kernels)
    shapes.insert(pattern_of(all[id].kernel, Varying::offsets).text);
  return shapes.size() >= kFewestForSizes;
}

/// Also drops the kernels that nothing launches any more.
void redirect_launches(Lowered& lowered, const std::map<int, Redirection>& redirections) {
  std::vector<PlannedKernel> kept;
  std::map<int, int> renumbered;
  for (Plan::Step& step : lowered.plan.steps) {
    auto* subgraph = std::get_if<Plan::Subgraph>(&step);
    if (subgraph == nullptr) continue;
    for (Plan::Launch& launch : subgraph->launches) {
      if (const auto found = redirections.find(launch.kernel); found != redirections.end()) {
        const auto& [kernel, sizes, tables] = found->second;
        launch.kernel = kernel;
        launch.sizes.insert(launch.sizes.end(), sizes.begin(), sizes.end());
        launch.buffers.insert(launch.buffers.begin(), tables.begin(), tables.end());
      }
      const auto [entry, is_new] = renumbered.try_emplace(launch.kernel, kept.size());
      if (is_new) kept.push_back(std::move(lowered.kernels[launch.kernel]));
      launch.kernel = entry->second;
    }
  }
  lowered.plan.kernels = static_cast<int>(kept.size());
  lowered.kernels = std::move(kept);
}

}  // namespace

Lowered share_kernels(Lowered lowered) {
  for (const Varying varying : {Varying::sizes, Varying::offsets}) {
    if (lowered.kernels.size() < kFewestForOffsets) break;
    std::map<int, Redirection> redirections;
    for (const Cluster& cluster : find_clusters(lowered.kernels, varying)) {
      if (!is_worth_merging(cluster, lowered.kernels, varying)) continue;
      Merger merger(cluster, lowered.kernels);
      std::optional<PlannedKernel> merged = merger.merge(varying, lowered.plan);
      if (!merged) continue;
      const int kernel = cluster.kernels.front();
      lowered.kernels[kernel] = *std::move(merged);
      for (std::size_t member = 0; member < cluster.kernels.size(); ++member) {
        redirections[cluster.kernels[member]] = merger.redirection_of(member, kernel);
      }
    }
    redirect_launches(lowered, redirections);
  }
  return lowered;
}

}  // namespace tilestitch::fusion
