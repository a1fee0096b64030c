#pragma once

#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

#include "tilestitch/mesh.h"
#include "tilestitch/options.h"
#include "tilestitch/tensor.h"

// Generating text with a model that `tilestitch.export_generator` has saved.
namespace tilestitch {
/// @addtogroup generating
/// @{

namespace generation {
class Model;
class Texts;
}  // namespace generation

/// The token ids of one text.
using Tokens = std::vector<std::int64_t>;

/// How tokens are sampled, and when generation stops.
struct GenerateOptions {
  /// The most tokens that each prompt gets. Default: no limit.
  std::optional<std::int64_t> max_new_tokens{};
  /// 0 takes the likeliest token. Default: 0, or 1 if `top_k`, `top_p` or `seed` is given.
  std::optional<double> temperature{};
  /// Samples among this many of the likeliest tokens.
  std::optional<std::int64_t> top_k{};
  /// Samples among the fewest of the likeliest tokens whose probabilities add up to this.
  std::optional<double> top_p{};
  /// The seed for sampling. Default: a new one for each call.
  std::optional<std::uint64_t> seed{};
  /// A prompt is finished once it has got one of these. Default: the model's ends of text.
  std::optional<Tokens> stop{};
  /// What the decoder of an encoder-decoder reads first. Default: the model's start token.
  std::optional<Tokens> start{};
};

/// The steps of one call of generate(). Each is computed when it is asked for.
class Generation {
 public:
  /// A token for each prompt, or nothing for one that has finished.
  using Step = std::vector<std::optional<std::int64_t>>;

  /// Computes the next step, which is valid until the next call. It returns null once all prompts
  /// have finished, or throws UserError if a full cache cut one short.
  const Step* next();

  /// Lets a range-based `for` loop read the steps.
  struct Iterator {
    /// @cond
    Generation* generation;
    const Step* step;

    const Step& operator*() const { return *step; }
    Iterator& operator++() { return step = generation->next(), *this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return step == nullptr; }
    /// @endcond
  };
  /// Computes the next step, and returns an iterator at it.
  Iterator begin() { return {this, next()}; }
  /// Equals an iterator once all prompts have finished.
  std::default_sentinel_t end() const { return {}; }

 private:
  friend class Conversation;
  friend class Generator;
  Generation(std::shared_ptr<generation::Texts> texts, std::int64_t turn)
      : texts_(std::move(texts)), turn_(turn) {}

  std::shared_ptr<generation::Texts> texts_;
  std::int64_t turn_;
  Step step_;
};

/// A batch of texts with their KV caches. Copies are the same conversation.
class Conversation {
 public:
  /// Appends each prompt to its text, and goes on from there. A prompt may be empty. It ends the
  /// previous Generation, unless it throws: then nothing has changed.
  Generation generate(const std::vector<Tokens>& prompts, const GenerateOptions& options = {});

  /// For each text, its prompts and the tokens that steps have given.
  std::vector<Tokens> tokens() const;

 private:
  friend class Generator;
  explicit Conversation(std::shared_ptr<generation::Texts> texts) : texts_(std::move(texts)) {}

  std::shared_ptr<generation::Texts> texts_;
};

/// A loaded model. Copies share its weights and its code, and any number of threads may use it.
class Generator {
 public:
  /// Continues each prompt. An encoder-decoder takes the prompts as its sources.
  Generation generate(const std::vector<Tokens>& prompts,
                      const GenerateOptions& options = {}) const;
  /// For an encoder-decoder whose sources are features, such as those of sound.
  Generation generate_from_features(const std::vector<Tensor>& sources,
                                    const GenerateOptions& options = {}) const;
  /// Starts a conversation, which keeps its KV caches from turn to turn.
  Conversation conversation() const;

  /// The most tokens in one text.
  std::int64_t capacity() const;
  /// Loads the kernels and the weights now, instead of at the first steps.
  void preload() const;

 private:
  friend class generation::Model;
  explicit Generator(std::shared_ptr<const generation::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const generation::Model> model_;
};

/// Loads a model that `tilestitch.export_generator` saved. The options are those of load().
Generator load_generator(const std::filesystem::path& path, const Options& options = {});
/// Loads a model, and divides its heads and weights among the ranks of a mesh.
Generator load_generator(const std::filesystem::path& path, const Mesh& mesh,
                         const Options& options = {});

/// @}
}  // namespace tilestitch
