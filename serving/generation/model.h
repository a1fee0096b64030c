#pragma once

#include <span>

#include "serving/generation/format.h"

namespace tilestitch::generation {

/// Neighbouring rows of a batch.
struct Rows {
  std::int64_t first = 0;
  std::int64_t count = 1;

  bool operator==(const Rows&) const = default;
};

/// The caches of a batch of texts, wherever they lie.
class Caches {
 public:
  virtual ~Caches() = default;

  /// Calls an entry point with `leading` and then these rows of its caches. `logits` has its one
  /// result, if it has any.
  virtual void run(Entry entry, std::span<const Tensor> leading, Rows rows,
                   const std::vector<Tensor>& logits) = 0;
};

/// A loaded generator, on one device or on a mesh.
class Model {
 public:
  virtual ~Model() = default;

  static Generator as_generator(std::shared_ptr<const Model> it) {
    return Generator(std::move(it));
  }

  virtual const Description& description() const = 0;
  /// They must not outlive the model.
  virtual std::unique_ptr<Caches> new_caches(std::int64_t rows) const = 0;
  virtual void preload() const = 0;
  /// Where several processes choose tokens, replaces these with the first one's.
  virtual void agree_on(const Tensor& /*tokens*/) const {}
};

/// The arguments of the latest call. A step of decoding changes only the leading ones.
template <class Argument>
class Arguments {
 public:
  /// `view_of` gives these rows of the cache with a certain index.
  template <class ViewOf>
  const std::vector<Argument>& of(const Description& model, Entry entry,
                                  std::span<const Tensor> leading, Rows rows, ViewOf view_of) {
    if (latest_ != std::pair(entry, rows)) {
      latest_.reset();
      all_.resize(leading.size());
      for (std::size_t i = 0; i < model.caches.size(); ++i) {
        if (entry != Entry::encode || model.caches[i].is_of_source) all_.push_back(view_of(i));
      }
      latest_ = {entry, rows};
    }
    std::ranges::copy(leading, all_.begin());
    return all_;
  }

 private:
  std::optional<std::pair<Entry, Rows>> latest_;
  std::vector<Argument> all_;
};

}  // namespace tilestitch::generation
