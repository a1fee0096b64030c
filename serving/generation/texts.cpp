#include "serving/generation/texts.h"

#include <limits>

#include "serving/generation/caches.h"

namespace tilestitch::generation {
namespace {

/// Enough to make reading the weights cheap, while activations still fit the processor's caches.
constexpr std::int64_t kMostInChunk = 256;

}  // namespace

std::int64_t Texts::extend(const std::vector<Tokens>& prompts, const GenerateOptions& options) {
  const std::scoped_lock lock(mutex_);
  if (options.max_new_tokens.value_or(0) < 0)
    fail("max_new_tokens is {}, but must be 0 or more", *options.max_new_tokens);
  if (options.start && !description_.source)
    fail("'start' is for models with an encoder; here, put those tokens in the prompt");
  Turn turn{turn_ ? turn_->number + 1 : 0, Sampler(options),
            options.stop.value_or(description_.stop),
            options.max_new_tokens.value_or(std::numeric_limits<std::int64_t>::max())};
  expect_room(prompts);
  if (texts_.empty()) allocate(std::ssize(prompts));
  for (std::size_t row = 0; row < texts_.size(); ++row) {
    texts_[row].tokens.insert(texts_[row].tokens.end(), prompts[row].begin(), prompts[row].end());
    texts_[row].has_stopped = false;
  }
  turn_ = std::move(turn);
  return turn_->number;
}

std::int64_t Texts::answer(const std::vector<Tensor>& sources, const GenerateOptions& options) {
  const Tokens start = options.start.value_or(description_.start);
  if (start.empty()) fail("the decoder needs a token to begin with: give one as 'start'");
  const auto is_known = [&](std::int64_t it) { return it >= 0 && it < description_.vocabulary; };
  if (!std::ranges::all_of(start, is_known) || std::ssize(start) >= description_.capacity) {
    fail("'start' must have fewer than {} tokens, each from 0 to {}", description_.capacity,
         description_.vocabulary - 1);
  }
  const std::int64_t turn = extend(std::vector(sources.size(), start), options);
  for (std::int64_t row = 0; row < std::ssize(sources); ++row) {
    source_lengths_.data<std::int64_t>()[row] =
        description_.takes_features() ? description_.source_capacity : sources[row].numel();
    try {
      caches_->run(Entry::encode, {&sources[row], 1}, {row}, {});
    } catch (const IndexError& error) {
      fail("prompt {} has a token that the encoder does not know, or is too long for it: {}", row,
           error.what());
    }
  }
  return turn;
}

void Texts::expect_room(const std::vector<Tokens>& prompts) const {
  if (prompts.empty()) fail("there are no prompts");
  if (!texts_.empty() && prompts.size() != texts_.size())
    fail("the conversation has {} text(s), but got {} prompt(s)", texts_.size(), prompts.size());
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    const std::int64_t had = texts_.empty() ? 0 : std::ssize(texts_[row].tokens);
    const std::int64_t added = std::ssize(prompts[row]);
    if (had + added == 0) fail("prompt {} is empty, but a text needs a token to begin with", row);
    if (added > 0 && had + added >= description_.capacity) {
      fail(
          "the cache is full: its capacity is {} tokens, and prompt {} has {}{}, which leaves no "
          "room for a reply; shorten the text, or export the model with a larger capacity",
          description_.capacity, row, added,
          had > 0 ? fmt::format(" after {} earlier ones", had) : "");
    }
    for (const std::int64_t token : prompts[row]) {
      if (token < 0 || token >= description_.vocabulary) {
        fail("prompt {} has the token {}, but the vocabulary has only 0 to {}", row, token,
             description_.vocabulary - 1);
      }
    }
  }
}

void Texts::allocate(std::int64_t rows) {
  caches_ = model_->new_caches(rows);
  last_tokens_ = Tensor::from({rows, 1}, Tokens(rows));
  positions_ = Tensor::empty({rows}, DType::i64);
  source_lengths_ = Tensor::empty({rows}, DType::i64);
  logits_ = Tensor::empty({rows, description_.vocabulary});
  texts_.resize(rows);
}

bool Texts::is_going(const Text& text) const {
  return !text.has_stopped && std::ssize(text.tokens) < description_.capacity;
}

bool Texts::step(std::int64_t turn, Generation::Step& tokens) {
  const std::scoped_lock lock(mutex_);
  if (turn != turn_->number) fail("the conversation has gone on since this call of generate");
  if (turn_->steps == turn_->most_steps) return expect_none_cut_short(), false;
  std::int64_t first = 0;
  std::int64_t end = std::ssize(texts_);
  while (first < end && !is_going(texts_[first])) ++first;
  while (first < end && !is_going(texts_[end - 1])) --end;
  if (first == end) return expect_none_cut_short(), false;

  if (turn_->steps > 0) decode({first, end - first});
  auto* chosen = last_tokens_.data<std::int64_t>();
  const auto vocabulary = static_cast<std::size_t>(description_.vocabulary);
  for (std::int64_t row = first; row < end; ++row) {
    if (!is_going(texts_[row])) continue;
    if (turn_->steps == 0) prefill(row);
    chosen[row] = turn_->sampler.choose({logits_.data() + row * vocabulary, vocabulary}, row,
                                        std::ssize(texts_[row].tokens));
  }
  model_->agree_on(last_tokens_);

  ++turn_->steps;
  tokens.assign(texts_.size(), std::nullopt);
  for (std::int64_t row = first; row < end; ++row) {
    Text& text = texts_[row];
    if (!is_going(text)) continue;
    text.cached = std::ssize(text.tokens);
    text.tokens.push_back(chosen[row]);
    text.has_stopped =
        turn_->steps == turn_->most_steps || std::ranges::count(turn_->stop, chosen[row]) > 0;
    tokens[row] = chosen[row];
  }
  return true;
}

void Texts::expect_none_cut_short() const {
  const auto cut = std::ranges::find(texts_, false, &Text::has_stopped);
  if (cut == texts_.end() || turn_->most_steps == 0) return;
  fail(
      "the cache is full: text {} has reached its capacity of {} tokens; begin again with a "
      "shorter text, or export the model with a larger capacity",
      cut - texts_.begin(), description_.capacity);
}

void Texts::prefill(std::int64_t row) {
  Text& text = texts_[row];
  const std::int64_t end = std::ssize(text.tokens);
  // Chunks of about equal lengths, since a short one costs nearly as much as any other.
  for (std::int64_t chunks = (end - text.cached - 1) / kMostInChunk + 1; chunks > 0; --chunks) {
    const std::int64_t length = (end - text.cached) / chunks;
    std::vector leading{Tensor::borrow(&text.tokens[text.cached], DType::i64, {1, length}),
                        Tensor::from({}, Tokens{text.cached})};
    if (description_.source) leading.push_back(rows_of(source_lengths_, row, 1));
    caches_->run(Entry::prefill, leading, {row}, {rows_of(logits_, row, 1)});
    text.cached = std::min(text.cached + length, end - 1);
  }
}

void Texts::decode(Rows rows) {
  if (views_.rows != rows) {
    const auto view = [&](const Tensor& it) { return rows_of(it, rows.first, rows.count); };
    views_ = {rows, {view(last_tokens_), view(positions_)}, {view(logits_)}};
    if (description_.source) views_.leading.push_back(view(source_lengths_));
  }
  // A finished text between two others reads its last token again, which changes nothing.
  for (std::int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const Text& text = texts_[row];
    last_tokens_.data<std::int64_t>()[row] = text.tokens[text.cached];
    positions_.data<std::int64_t>()[row] = text.cached;
  }
  // A batch keeps to its own kernels as it shrinks, so that no text's rounding depends on another.
  caches_->run(texts_.size() == 1 ? Entry::decode : Entry::decode_batch, views_.leading, rows,
               views_.logits);
}

std::vector<Tokens> Texts::tokens() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Tokens> all(texts_.size());
  std::ranges::transform(texts_, all.begin(), &Text::tokens);
  return all;
}

}  // namespace tilestitch::generation
