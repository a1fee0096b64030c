#pragma once

#include <span>

#include "tilestitch/generator.h"

namespace tilestitch::generation {

/// Chooses tokens from logits. It keeps its buffers from one token to the next.
class Sampler {
 public:
  /// Throws UserError for an option that is out of range.
  explicit Sampler(const GenerateOptions& options);

  /// The draw depends only on the seed, the row and the position.
  std::int64_t choose(std::span<const float> logits, std::int64_t row, std::int64_t position);

 private:
  struct Candidate {
    float score = 0;  ///< A logit, and later its weight.
    std::int32_t token = 0;
  };

  void find_peaks(std::span<const float> logits);
  void keep_top_k(std::span<const float> logits);
  void collect(std::span<const float> scores, float least);
  /// Fills `weights_`, and makes each peak the sum of its block.
  void weigh(std::span<const float> logits, float top);
  /// Keeps the fewest candidates whose weights reach `mass`.
  void keep_nucleus(double mass);

  float sharpness_ = 0;  ///< 1 / temperature, or 0 to take the likeliest token.
  std::int64_t top_k_;
  double top_p_;
  std::uint64_t seed_;
  std::vector<float> peaks_;  ///< For each block of scores, a number that none exceeds.
  std::vector<float> weights_;
  std::vector<Candidate> candidates_;
};

}  // namespace tilestitch::generation
