#include "serving/quantize/search.h"

#include <algorithm>
#include <cmath>

namespace tilestitch::quantization {
namespace {

/// One way to store a layer.
struct Choice {
  int layer = 0;
  Stored stored;
  double cost = 0;
  double error = 0;
};

/// A layer's error reaches the results by the same factor at every precision. So only the lowest
/// is followed there.
std::map<int, std::vector<Choice>> measure_choices(const std::vector<Mix>& candidates,
                                                   const Trials& trials) {
  // A small part of what it takes to read a byte. It decides between equal times, as a table's are.
  constexpr double kSecondsPerByte = 1e-12;
  // The first sample may show no error where others do.
  constexpr double kLeastError = 1e-9;
  // Results that are integers hide small errors, and large ones must stay comparable.
  constexpr double kLeastGain = 1e-3;
  constexpr double kMostGain = 1e6;
  const Trials::Blame lowest = trials.blame(candidates.back(), true);
  std::map<int, std::vector<Choice>> choices;
  for (const Mix& mix : candidates) {
    const bool is_exact = &mix == &candidates.front();
    ByLayer own = &mix == &candidates.back() ? lowest.own : ByLayer{};
    if (own.empty() && !is_exact) own = trials.blame(mix, false).own;
    for (const auto& [layer, seconds] : trials.seconds(mix)) {
      const double ratio = lowest.results.at(layer) / lowest.own.at(layer);
      const double gain = std::isnan(ratio) ? 1 : std::clamp(ratio, kLeastGain, kMostGain);
      const double cost = seconds + kSecondsPerByte * static_cast<double>(mix[layer].bytes());
      const bool changes = mix[layer].precision != Precision::full;
      choices[layer].push_back(
          {layer, mix[layer], cost, changes ? std::max(gain * own[layer], kLeastError) : 0});
    }
  }
  return choices;
}

/// Mixes from the fastest to the exact one. Each step changes one layer: the one that removes the
/// most of the squared error for its cost.
class Ladder {
 public:
  explicit Ladder(const std::map<int, std::vector<Choice>>& choices) {
    std::multimap<double, Choice> by_price;
    for (const auto& [layer, all] : choices) {
      Choice now = fastest_.emplace_back(std::ranges::min(all, {}, &Choice::cost));
      const auto price = [&](const Choice& it) {
        const double removed = now.error * now.error - it.error * it.error;
        return removed > 0 ? (it.cost - now.cost) / removed : HUGE_VAL;
      };
      for (double paid = 0; now.error > 0;) {
        const Choice next = std::ranges::min(all, {}, price);
        paid = std::max(paid, price(next));
        now = by_price.emplace(paid, next)->second;
      }
    }
    for (const auto& [price, choice] : by_price) steps_.push_back(choice);
  }

  int top() const { return static_cast<int>(steps_.size()); }

  /// Its error is an estimate: those of the layers add up as independent noises do.
  Outcome at(int rung, Mix mix) const {
    ByLayer errors;
    const auto take = [&](const Choice& it) {
      mix[it.layer] = it.stored;
      errors[it.layer] = it.error;
    };
    std::ranges::for_each(fastest_, take);
    std::for_each_n(steps_.begin(), rung, take);
    double total = 0;
    for (const auto& [layer, error] : errors) total = std::hypot(total, error);
    return {std::move(mix), total, std::move(errors)};
  }

 private:
  std::vector<Choice> fastest_;
  std::vector<Choice> steps_;
};

}  // namespace

Outcome fastest_within(double max_error, const std::vector<Mix>& candidates, const Trials& trials) {
  constexpr int kTries = 5;
  const Ladder ladder(measure_choices(candidates, trials));
  const auto at = [&](int rung) { return ladder.at(rung, candidates.front()); };
  Outcome best = at(ladder.top());
  int low = 0;  // The rungs below it are given up.
  int high = ladder.top();
  double aim = max_error;
  for (int rung = 0, tries = 1; rung < high; ++tries) {
    Outcome tried = at(rung);
    const double estimate = *tried.error;
    const double error = *(tried.error = trials.error_of(tried.mix));
    if (error <= max_error) {
      best = std::move(tried);
      high = rung;
    } else {
      low = rung + 1;
    }
    if (tries >= kTries && high < ladder.top()) break;
    // Each try corrects the estimates. If they keep failing, it aims lower and lower.
    aim *= tries < kTries ? 0.99 : 0.5;
    for (rung = low; rung < high && *at(rung).error * error > aim * estimate;) ++rung;
  }
  return best;
}

}  // namespace tilestitch::quantization
