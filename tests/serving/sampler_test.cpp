#include "serving/generation/sampler.h"

#include <cmath>
#include <set>

#include "tests/support/harness.h"
#include "tilestitch/error.h"

namespace tilestitch::generation {
namespace {

std::set<std::int64_t> tokens_drawn(const std::vector<float>& logits,
                                    const GenerateOptions& options) {
  Sampler sampler(options);
  std::set<std::int64_t> drawn;
  for (int position = 0; position < 300; ++position)
    drawn.insert(sampler.choose(logits, 0, position));
  return drawn;
}

TEST_CASE("the likeliest token is the first highest one, wherever it lies") {
  for (const int size : {1, 127, 128, 129, 1000}) {
    for (int place = 0; place < size; ++place) {
      std::vector<float> logits(size, -7);
      logits[place] = logits.back() = -2;
      REQUIRE(Sampler({}).choose(logits, 0, 0) == place);
    }
  }
}

TEST_CASE("tokens without a chance are never drawn") {
  std::vector<float> logits(1000, -INFINITY);
  logits[3] = NAN;
  logits[5] = logits[500] = logits[999] = 80;
  using Set = std::set<std::int64_t>;
  CHECK(tokens_drawn(logits, {.seed = 1}) == Set{5, 500, 999});
  CHECK(tokens_drawn(logits, {.temperature = 1e300, .seed = 1}) == Set{5, 500, 999});
  CHECK(tokens_drawn(logits, {.temperature = 1e-300, .seed = 1}) == Set{5, 500, 999});
  CHECK(tokens_drawn(logits, {.top_k = 999, .seed = 1}) == Set{5, 500, 999});
  CHECK(tokens_drawn(logits, {.top_k = 2, .seed = 1}) == Set{5, 500});
  CHECK(tokens_drawn(logits, {.top_p = 0.5, .seed = 1}) == Set{5, 500});
  CHECK(tokens_drawn(logits, {.top_p = 1e-30, .seed = 1}) == Set{5});
  CHECK(tokens_drawn(std::vector<float>(128), {.top_p = 1e-30, .seed = 1}) == Set{0});
  CHECK_THROWS_AS(tokens_drawn(std::vector<float>(9, NAN), {}), UserError);
}

}  // namespace
}  // namespace tilestitch::generation
