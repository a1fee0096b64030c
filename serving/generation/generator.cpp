#include "tilestitch/generator.h"

#include "runtime/strided.h"
#include "serving/generation/texts.h"

namespace tilestitch {

const Generation::Step* Generation::next() { return texts_->step(turn_, step_) ? &step_ : nullptr; }

Generation Conversation::generate(const std::vector<Tokens>& prompts,
                                  const GenerateOptions& options) {
  return {texts_, texts_->extend(prompts, options)};
}

std::vector<Tokens> Conversation::tokens() const { return texts_->tokens(); }

Generation Generator::generate(const std::vector<Tokens>& prompts,
                               const GenerateOptions& options) const {
  const generation::Description& model = model_->description();
  if (!model.source) return conversation().generate(prompts, options);
  if (model.takes_features()) fail("the model takes arrays of features, not token ids");
  std::vector<Tensor> sources;
  for (const Tokens& it : prompts) {
    if (it.empty()) fail("prompt {} is empty, but the encoder needs a token", sources.size());
    if (std::ssize(it) > model.source_capacity) {
      fail(
          "the cache is full: its capacity is {} tokens, and prompt {} has {}; shorten it, or "
          "export the model with a larger capacity",
          model.source_capacity, sources.size(), it.size());
    }
    sources.push_back(Tensor::from({1, std::ssize(it)}, it));
  }
  const auto texts = std::make_shared<generation::Texts>(model_);
  return {texts, texts->answer(sources, options)};
}

Generation Generator::generate_from_features(const std::vector<Tensor>& sources,
                                             const GenerateOptions& options) const {
  const generation::Description& model = model_->description();
  if (!model.takes_features()) fail("the model takes token ids, not arrays of features");
  const Shape& batched = model.source->shape;
  const ir::Type wanted{model.source->dtype, take(batched, all_axes(std::ssize(batched), {0}))};
  std::vector<Tensor> batches;
  for (const Tensor& it : sources) {
    if (ir::Type{it.dtype(), to_shape(it.shape())} != wanted)
      fail("prompt {} is {}, but must be {}", batches.size(), describe(it), wanted);
    const Tensor dense = is_row_major(it) ? it : it.clone();
    batches.push_back(Tensor::borrow(dense.raw_data(), it.dtype(), evaluate(batched, {}), {},
                                     dense.owner(), dense.device()));
  }
  const auto texts = std::make_shared<generation::Texts>(model_);
  return {texts, texts->answer(batches, options)};
}

Conversation Generator::conversation() const {
  if (model_->description().source)
    fail("a model with an encoder answers each source anew, so it holds no conversation");
  return Conversation(std::make_shared<generation::Texts>(model_));
}

std::int64_t Generator::capacity() const { return model_->description().capacity; }

void Generator::preload() const { model_->preload(); }

}  // namespace tilestitch
