// With the Hessian as RᵀR for an upper triangle R, errors e in a column of weights cost |Re|². Row
// k of R meets only the errors from k on. So weights are rounded from the last to the first, each
// towards the number that cancels its row.
#include "serving/quantize/feedback.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/interruption.h"
#include "compiler/ir/op.h"
#include "runtime/cpu/threads.h"

namespace tilestitch::quantization {
namespace {

using ir::nibbles::kGroup;
using ir::nibbles::kGroupBytes;

/// Columns that are worked on side by side, in vector registers. Every depth is a multiple.
constexpr std::int64_t kLanes = 32;
using Lanes = std::array<float, kLanes>;
using Group = std::array<Lanes, kGroup>;

constexpr float kTopHalf = 15;
constexpr float kLowestByte = -128;
constexpr float kHighestByte = 127;

/// Nearly all of the time goes here.
Lanes weighted_sum(const float* factors, const Lanes* rows, std::int64_t count) {
  Lanes sum{};
  for (std::int64_t i = 0; i < count; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) sum[lane] += factors[i] * rows[i][lane];
  }
  return sum;
}

/// The whole number from `low` to `high` that is nearest to x. NaN gives `low`.
float nearest_within(float x, float low, float high) {
  const float above = std::min(std::max(0.0F, x - low), high - low);
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative, and lround is not vectorised
  return low + static_cast<float>(static_cast<int>(above + 0.5F));
}

/// R, with the Hessian's groups in another order.
class Triangle {
 public:
  explicit Triangle(const Hessian& hessian)
      : depth_(hessian.sums.shape()[0]), groups_(depth_ / kGroup), elements_(depth_ * depth_) {
    const float* sums = hessian.sums.data();
    std::vector<double> energies(groups_.size());
    for (std::int64_t k = 0; k < depth_; ++k) energies[k / kGroup] += sums[k * depth_ + k];
    const double mean = std::reduce(energies.begin(), energies.end()) / static_cast<double>(depth_);
    if (!std::isnormal(mean)) return;
    // The groups that matter most are rounded first, while many others can make up for them.
    std::iota(groups_.begin(), groups_.end(), 0);
    std::ranges::stable_sort(groups_, {}, [&](std::int64_t it) { return energies[it]; });
    // The fewer the rows, the less they say about other inputs.
    const double damping =
        0.01 + 0.1 * static_cast<double>(depth_) / static_cast<double>(hessian.rows);
    for (std::int64_t i = 0; i < depth_; ++i) {
      for (std::int64_t j = i; j < depth_; ++j)
        at(i, j) = sums[source_of(i) * depth_ + source_of(j)] / mean + (i == j ? damping : 0);
    }
    exists_ = factorize();
  }

  bool exists() const { return exists_; }
  std::int64_t depth() const { return depth_; }
  /// Where an index was before the groups were sorted.
  std::int64_t source_of(std::int64_t k) const { return groups_[k / kGroup] * kGroup + k % kGroup; }
  /// From the diagonal on.
  const float* row(std::int64_t k) const { return &elements_[k * depth_ + k]; }

 private:
  float& at(std::int64_t i, std::int64_t j) { return elements_[i * depth_ + j]; }

  /// Cholesky's method, by panels of columns. Rᵀ goes below the diagonal, to be read along rows.
  bool factorize() {
    std::vector<Lanes> panel(depth_);
    for (std::int64_t first = 0; first < depth_; first += kLanes) {
      poll_interruption();
      for (std::int64_t k = 0; k < first + kLanes; ++k) {
        const Lanes known = weighted_sum(&at(k, 0), panel.data(), k);
        panel[k] = {};
        for (std::int64_t j = std::max(k, first); j < first + kLanes; ++j) {
          const float rest = at(k, j) - known[j - first];
          panel[k][j - first] = at(j, k) = at(k, j) = j == k ? std::sqrt(rest) : rest / at(k, k);
        }
        if (!std::isnormal(at(k, k))) return false;
      }
    }
    return true;
  }

  std::int64_t depth_;
  std::vector<std::int64_t> groups_;
  std::vector<float> elements_;
  bool exists_ = false;
};

/// The sixteen integers that a group's weights can be.
struct Grid {
  Lanes step{};
  Lanes lowest{};
};

/// Rounds one group of weights, after those that follow it.
class GroupRounder {
 public:
  GroupRounder(const Triangle& triangle, std::int64_t first, const Group& weights,
               std::vector<Lanes>& errors)
      : triangle_(triangle), first_(first), weights_(weights), errors_(&errors[first]) {
    for (std::int64_t i = 0; i < kGroup; ++i) {
      owed_[i] = weighted_sum(triangle.row(first + i) + kGroup - i, errors_ + kGroup,
                              triangle.depth() - first - kGroup);
    }
  }

  /// Tries grids around the range of the weights, and leaves the errors of the best.
  Grid round() {
    sweep([](float wanted, int /*lane*/) { return wanted; });
    Lanes top = rounded_[0];
    Lanes bottom = top;
    for (const Lanes& it : rounded_) {
      std::ranges::transform(top, it, top.begin(), std::ranges::max);
      std::ranges::transform(bottom, it, bottom.begin(), std::ranges::min);
    }
    Grid best = grid_over(bottom, top, 1, 0);
    Lanes least = round_to(best);
    for (const float spanned : {0.84F, 0.92F, 1.0F}) {
      for (const float shift : {-0.45F, -0.15F, 0.15F, 0.45F}) {
        const Grid grid = grid_over(bottom, top, spanned, shift);
        const Lanes costs = round_to(grid);
        for (int lane = 0; lane < kLanes; ++lane) {
          if (costs[lane] >= least[lane]) continue;
          least[lane] = costs[lane];
          best.step[lane] = grid.step[lane];
          best.lowest[lane] = grid.lowest[lane];
        }
      }
    }
    round_to(best);
    return best;
  }

  void write(const Grid& grid, int lane, std::uint8_t* bytes) const {
    const auto half = [&](std::int64_t i) {
      return static_cast<int>((rounded_[i][lane] - grid.lowest[lane]) / grid.step[lane]);
    };
    for (std::int64_t i = 0; i < kGroup / 2; ++i) bytes[i] = half(i) | half(i + kGroup / 2) << 4;
    bytes[kGroup / 2] = static_cast<int>(grid.step[lane]);
    bytes[kGroup / 2 + 1] = static_cast<int>(grid.lowest[lane]);
  }

 private:
  /// `shift` counts steps.
  static Grid grid_over(const Lanes& bottom, const Lanes& top, float spanned, float shift) {
    Grid grid;
    for (int lane = 0; lane < kLanes; ++lane) {
      const float step = grid.step[lane] = nearest_within(
          (top[lane] - bottom[lane]) * spanned / kTopHalf, 1, ir::nibbles::kLargestStep);
      grid.lowest[lane] =
          nearest_within((top[lane] + bottom[lane] - kTopHalf * step) / 2 + shift * step,
                         kLowestByte, kHighestByte - kTopHalf * step);
    }
    return grid;
  }

  Lanes round_to(const Grid& grid) {
    return sweep([grid](float wanted, int lane) {
      const float half =
          nearest_within((wanted - grid.lowest[lane]) / grid.step[lane], 0, kTopHalf);
      return grid.lowest[lane] + grid.step[lane] * half;
    });
  }

  /// Returns what the group adds to |Re|².
  template <class Choose>
  Lanes sweep(Choose choose) {
    Lanes costs{};
    for (std::int64_t i = kGroup - 1; i >= 0; --i) {
      const float* row = triangle_.row(first_ + i);
      const float diagonal = row[0];
      const float inverse = 1 / diagonal;
      const Lanes within = weighted_sum(row + 1, errors_ + i + 1, kGroup - 1 - i);
      Lanes errors;
      for (int lane = 0; lane < kLanes; ++lane) {
        const float wanted = weights_[i][lane] + (owed_[i][lane] + within[lane]) * inverse;
        const float chosen = rounded_[i][lane] = choose(wanted, lane);
        const float left = (wanted - chosen) * diagonal;
        errors[lane] = weights_[i][lane] - chosen;
        costs[lane] += left * left;
      }
      errors_[i] = errors;
    }
    return costs;
  }

  const Triangle& triangle_;
  std::int64_t first_;
  Group weights_;
  Lanes* errors_;
  Group owed_{};  ///< What the errors of later groups add to each row of Re.
  Group rounded_{};
};

void round_columns(const Triangle& triangle, const float* numbers, int columns,
                   std::uint8_t* codes) {
  const std::int64_t depth = triangle.depth();
  std::vector<Lanes> errors(depth);
  for (std::int64_t first = depth - kGroup; first >= 0; first -= kGroup) {
    const auto start = [&](int lane) { return lane * depth + triangle.source_of(first); };
    Group weights{};
    for (int lane = 0; lane < columns; ++lane) {
      for (std::int64_t i = 0; i < kGroup; ++i) weights[i][lane] = numbers[start(lane) + i];
    }
    GroupRounder rounder(triangle, first, weights, errors);
    const Grid grid = rounder.round();
    for (int lane = 0; lane < columns; ++lane)
      rounder.write(grid, lane, codes + start(lane) / kGroup * kGroupBytes);
  }
}

}  // namespace

std::optional<Tensor> round_with_feedback(const Tensor& numbers, const Hessian& hessian,
                                          int threads) {
  const Triangle triangle(hessian);
  if (!triangle.exists()) return std::nullopt;
  Sizes shape = numbers.shape();
  shape.back() = shape.back() / kGroup * kGroupBytes;
  Tensor codes = Tensor::empty(shape, DType::u8);
  parallel_for(ceil_div(shape[0], kLanes), usable_threads(threads), [&](int panel) {
    const std::int64_t start = panel * kLanes * triangle.depth();
    round_columns(triangle, numbers.data() + start, std::min(kLanes, shape[0] - panel * kLanes),
                  codes.data<std::uint8_t>() + start / kGroup * kGroupBytes);
  });
  return codes;
}

}  // namespace tilestitch::quantization
