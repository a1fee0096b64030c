#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/guard.h"
#include "tilestitch/error.h"

namespace tilestitch::onnx {

/// Says that a model has no one graph for all its calls, so it can be imported only for a call.
class NeedsCall : public UserError {
 public:
  using UserError::UserError;
};

/// What an import takes for granted about the arguments. A file names its dynamic sizes at best,
/// and leaves it to the operators to say which are equal.
///
/// Without a call to go by, the typical sizes are guesses, and move to where the guards hold. With
/// one they are its sizes, and every choice goes as it does for that call.
class Assumptions {
 public:
  explicit Assumptions(bool follows_call) : follows_call_(follows_call) {}

  bool follows_call() const { return follows_call_; }
  const Bindings& typical() const { return typical_; }
  /// Without the symbols that have turned out to be made of others.
  Sym solved(const Sym& size) const { return size.substitute(solved_); }
  const std::vector<Guard>& guards() const { return guards_; }
  /// Whether a choice went by guessed sizes.
  bool has_guessed() const { return has_guessed_; }

  /// An argument's size: the symbol, or what that has turned out to equal.
  Sym declare(const std::string& name, std::int64_t typical);
  /// Throws UserError if they cannot be equal.
  void equate(const Sym& a, const Sym& b);
  /// Whether it holds for the typical sizes. The graph then serves only sizes that agree.
  bool choose(const Guard& guard);

  /// The arguments whose values the graph is made for, by position.
  const std::set<int>& pinned() const { return pinned_; }
  /// Returns whether it is new.
  bool pin(int argument) { return pinned_.insert(argument).second; }

  /// Whether another attempt would find fewer symbols. It is ready for that attempt then.
  bool start_again();

 private:
  bool try_to_solve(const Sym& difference);
  void move_typical_sizes(const Sym& difference);
  void learn(const std::string& symbol, const Sym& size);
  void add(const Guard& guard);

  bool follows_call_;
  bool has_guessed_ = false;
  bool has_learned_ = false;
  Bindings typical_;
  Sym::Replacements solved_;
  std::vector<Guard> guards_;
  std::set<int> pinned_;
};

}  // namespace tilestitch::onnx
