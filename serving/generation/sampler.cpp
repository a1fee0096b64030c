#include "serving/generation/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>

#include "base/check.h"
#include "base/hash.h"

namespace tilestitch::generation {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Integers = std::int32_t __attribute__((vector_size(16)));

constexpr std::size_t kLanes = 4;
constexpr std::size_t kBlock = 128;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::span<const float> block_of(std::span<const float> all, std::size_t block) {
  return all.subspan(block * kBlock, std::min(kBlock, all.size() - block * kBlock));
}

/// Calls `visit` with the number and the vectors of each block. The last one is padded.
template <class Visit>
void for_each_block(std::span<const float> logits, const Visit& visit) {
  using Unaligned __attribute__((aligned(4), may_alias)) = Floats;
  std::array<float, kBlock> padded{};
  for (std::size_t block = 0; block * kBlock < logits.size(); ++block) {
    std::span<const float> part = block_of(logits, block);
    if (part.size() < kBlock) {
      std::fill(std::ranges::copy(part, padded.begin()).out, padded.end(), -kInfinity);
      part = padded;
    }
    visit(block, [&](std::size_t i) -> Floats {
      return reinterpret_cast<const Unaligned*>(part.data())[i];
    });
  }
}

/// A NaN in `b` is ignored.
Floats higher(Floats a, Floats b) { return b > a ? b : a; }

/// e^x for x <= 0, to about five digits, and 0 for NaN. The library's is several times slower.
Floats exponential(Floats x) {
  constexpr float kRounding = 0x1.8p23F;
  const Floats power = higher(Floats{} - 127.0F, x * std::numbers::log2e_v<float>);
  const Floats rounded = power + kRounding;
  const Floats rest = (power - (rounded - kRounding)) * std::numbers::ln2_v<float>;
  Floats series = Floats{} + 1.0F / 120;
  for (const float factor : {1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = series * rest + factor;
  const Integers whole = std::bit_cast<Integers>(rounded) - std::bit_cast<std::int32_t>(kRounding);
  return series * std::bit_cast<Floats>((whole + 127) << 23);
}

/// The item at which the running sum of weights passes `mass`, which is then what is left within
/// it. If rounding keeps the sum short, it is the last one that has any weight.
template <class Items, class WeightOf = std::identity>
std::size_t item_at(const Items& items, double& mass, WeightOf weight_of = {}) {
  std::size_t last = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const double weight = std::invoke(weight_of, items[i]);
    if (mass < weight) return i;
    mass -= weight;
    if (weight > 0) last = i;
  }
  mass = kInfinity;
  return last;
}

/// In [0, 1).
double uniform_at(std::uint64_t seed, std::int64_t row, std::int64_t position) {
  const std::array<std::uint64_t, 3> key{seed, static_cast<std::uint64_t>(row),
                                         static_cast<std::uint64_t>(position)};
  const Digest hash = digest({{reinterpret_cast<const char*>(key.data()), sizeof(key)}});
  const std::uint64_t bits = std::bit_cast<std::array<std::uint64_t, 2>>(hash.bytes)[0];
  return std::ldexp(static_cast<double>(bits >> 11), -53);
}

constexpr auto kIsLikelier = [](const auto& a, const auto& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : top_k_(options.top_k.value_or(std::numeric_limits<std::int64_t>::max())),
      top_p_(options.top_p.value_or(1)),
      seed_(options.seed.value_or(0)) {
  const double temperature =
      options.temperature.value_or(options.top_k || options.top_p || options.seed ? 1 : 0);
  if (!std::isfinite(temperature) || temperature < 0)
    fail("temperature is {}, but must be 0 or more", temperature);
  if (top_k_ < 1) fail("top_k is {}, but must be 1 or more", top_k_);
  if (std::isnan(top_p_) || top_p_ <= 0 || top_p_ > 1)
    fail("top_p is {}, but must be above 0 and at most 1", top_p_);
  if (temperature == 0) return;
  sharpness_ = static_cast<float>(std::clamp(1 / temperature, 1e-30, 1e30));
  if (options.seed) return;
  std::random_device entropy;
  seed_ = std::uniform_int_distribution<std::uint64_t>()(entropy);
}

std::int64_t Sampler::choose(std::span<const float> logits, std::int64_t row,
                             std::int64_t position) {
  find_peaks(logits);
  const auto peak = std::ranges::max_element(peaks_);
  const float top = *peak;
  if (!std::isfinite(top)) fail("the model's logits for prompt {} are not finite", row);
  if (sharpness_ == 0)
    return std::find(logits.begin() + (peak - peaks_.begin()) * kBlock, logits.end(), top) -
           logits.begin();

  const double draw = uniform_at(seed_, row, position);
  const auto total_of_candidates = [&] {
    return std::transform_reduce(candidates_.begin(), candidates_.end(), 0.0, std::plus{},
                                 std::mem_fn(&Candidate::score));
  };
  double total = 0;
  if (top_k_ < std::ssize(logits)) {
    keep_top_k(logits);
    for (Candidate& it : candidates_) it.score = std::exp((it.score - top) * sharpness_);
    total = total_of_candidates();
  } else {
    weigh(logits, top);
    total = std::reduce(peaks_.begin(), peaks_.end(), 0.0);
    if (top_p_ == 1) {
      double mass = draw * total;
      const std::size_t block = item_at(peaks_, mass);
      return block * kBlock + item_at(block_of(weights_, block), mass);
    }
    // Lighter tokens together weigh less than what the nucleus leaves out.
    collect(weights_, (1 - top_p_) * total / std::ssize(weights_));
  }
  if (top_p_ < 1) keep_nucleus(top_p_ * total);
  double mass = draw * total_of_candidates();
  return candidates_[item_at(candidates_, mass, &Candidate::score)].token;
}

void Sampler::find_peaks(std::span<const float> logits) {
  peaks_.resize((logits.size() + kBlock - 1) / kBlock);
  for_each_block(logits, [&](std::size_t block, const auto& vector_at) {
    std::array<Floats, 4> best;  // Several, so that none waits for its own last comparison.
    best.fill(Floats{} - kInfinity);
    for (std::size_t i = 0; i < kBlock / kLanes; i += best.size()) {
      for (std::size_t j = 0; j < best.size(); ++j) best[j] = higher(best[j], vector_at(i + j));
    }
    const Floats all = higher(higher(best[0], best[1]), higher(best[2], best[3]));
    peaks_[block] = std::max({all[0], all[1], all[2], all[3]});
  });
}

void Sampler::keep_top_k(std::span<const float> logits) {
  // At least k logits reach the k-th highest peak.
  float least = -kInfinity;
  if (top_k_ <= std::ssize(peaks_)) {
    weights_ = peaks_;
    std::ranges::nth_element(weights_, weights_.begin() + (top_k_ - 1), std::greater{});
    least = weights_[top_k_ - 1];
  }
  collect(logits, least);
  const auto end = candidates_.begin() + std::min(top_k_, std::ssize(candidates_));
  std::ranges::nth_element(candidates_, end, kIsLikelier);
  candidates_.erase(end, candidates_.end());
  std::ranges::sort(candidates_, kIsLikelier);
}

void Sampler::collect(std::span<const float> scores, float least) {
  candidates_.clear();
  for (std::size_t block = 0; block < peaks_.size(); ++block) {
    if (peaks_[block] < least) continue;
    auto token = static_cast<std::int32_t>(block * kBlock);
    for (const float score : block_of(scores, block)) {
      if (score >= least) candidates_.push_back({score, token});
      ++token;
    }
  }
}

void Sampler::weigh(std::span<const float> logits, float top) {
  weights_.resize(peaks_.size() * kBlock);
  for_each_block(logits, [&](std::size_t block, const auto& vector_at) {
    Floats sum{};
    for (std::size_t i = 0; i < kBlock / kLanes; ++i) {
      const Floats weights = exponential((vector_at(i) - top) * sharpness_);
      std::memcpy(&weights_[block * kBlock + i * kLanes], &weights, sizeof(weights));
      sum += weights;
    }
    peaks_[block] = sum[0] + sum[1] + sum[2] + sum[3];
  });
}

void Sampler::keep_nucleus(double mass) {
  // Halves the undecided candidates until the border is found, which is quicker than sorting.
  auto first = candidates_.begin();
  auto last = candidates_.end();
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, kIsLikelier);
    const double ahead =
        std::transform_reduce(first, middle, 0.0, std::plus{}, std::mem_fn(&Candidate::score));
    if (ahead >= mass) {
      last = middle;
    } else {
      mass -= ahead;
      first = middle;
    }
  }
  candidates_.erase(last, candidates_.end());
  // The order must not depend on the standard library, or a seed would mean other tokens with each.
  std::ranges::sort(candidates_, {}, &Candidate::token);
}

}  // namespace tilestitch::generation
