#pragma once

#include "base/locks.h"
#include "serving/generation/model.h"
#include "serving/generation/sampler.h"

namespace tilestitch::generation {

/// A batch of texts, their caches, and the turn that is extending them. A token's slot in the
/// caches is its position. A text's last token is never counted as cached, so whatever is
/// abandoned or fails, reading the rest gives the logits to go on from.
class Texts {
 public:
  explicit Texts(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

  /// These two begin a turn, and return its number.
  std::int64_t extend(const std::vector<Tokens>& prompts, const GenerateOptions& options);
  /// Each source has a first axis of 1. The texts must be new.
  std::int64_t answer(const std::vector<Tensor>& sources, const GenerateOptions& options);

  /// False once the turn is over.
  bool step(std::int64_t turn, Generation::Step& tokens);
  std::vector<Tokens> tokens() const;

 private:
  struct Text {
    Tokens tokens;
    std::int64_t cached = 0;
    bool has_stopped = false;
  };
  struct Turn {
    std::int64_t number = 0;
    Sampler sampler;
    Tokens stop;
    std::int64_t most_steps = 0;
    std::int64_t steps = 0;
  };
  /// Views of the buffers for the rows that are being decoded.
  struct Views {
    Rows rows{0, 0};
    std::vector<Tensor> leading{};
    std::vector<Tensor> logits{};
  };

  void expect_room(const std::vector<Tokens>& prompts) const;
  void allocate(std::int64_t rows);
  bool is_going(const Text& text) const;
  void expect_none_cut_short() const;
  void prefill(std::int64_t row);
  void decode(Rows rows);

  std::shared_ptr<const Model> model_;
  const Description& description_ = model_->description();
  mutable InterruptibleMutex mutex_;
  std::unique_ptr<Caches> caches_;
  std::vector<Text> texts_;
  std::optional<Turn> turn_;
  /// Each has a row for each text.
  Tensor last_tokens_, positions_, source_lengths_, logits_;
  Views views_;
};

}  // namespace tilestitch::generation
