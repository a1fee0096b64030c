#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/backend.h"

namespace tilestitch::fusion {

inline bool is_anchor(ir::Op op) {
  return op == ir::Op::matmul || op == ir::Op::packed_matmul || op == ir::Op::routed_matmul ||
         op == ir::Op::attention || is_ruled(op);
}

bool can_be_inlined(const ir::Node& node);

/// Whether it is a reshape that does more than add or drop axes of one element.
bool regroups(const ir::Node& node);

/// A concat whose parts each store themselves. Inlined, each of its elements would compute them
/// all.
bool is_assembled(const ir::Node& node);

/// Parts of such a concat that have one shape, and share a kernel.
using Stack = std::span<const ir::Value>;
std::vector<Stack> stacks_of(const ir::Node& concat);

/// Whether a value is in memory before any kernel computes it.
inline bool is_given(ir::Op op) {
  return op == ir::Op::input || op == ir::Op::constant || info(op).family == ir::Family::step;
}

/// The values that are computed once and then read, and how each would lie in memory. All others
/// are inlined into the roots that use them. A root whose readers all end up in its own kernel
/// never reaches memory.
class Roots {
 public:
  Roots(const ir::Graph& graph, const PassPolicy& policy);
  /// Of a graph that is inlined whole.
  static Roots inputs_of(const ir::Graph& graph);

  bool contains(ir::Value value) const { return is_root_[value.id()]; }
  Shape strides_of(ir::Value value) const;
  /// The order of its axes in which other roots of its kernel walk it. A product takes that of the
  /// permutation that follows it, as its memory does.
  Axes order_of(ir::Value value) const;
  const PassPolicy& policy() const { return policy_; }
  /// The first root under a chain of views.
  ir::Value under(ir::Value value) const;
  /// If `copy` does nothing but move the result of a kernel that it cannot join: that result.
  std::optional<ir::Value> only_moved_by(ir::Value copy) const;

 private:
  explicit Roots(const PassPolicy& policy) : policy_(policy) {}

  const ir::Node* permutation_after(ir::Value value) const;
  void round_in_epilogues(const ir::Graph& graph);
  void break_deep_chains(const ir::Graph& graph);
  void break_large_trees(const ir::Graph& graph);
  std::vector<bool> find_staged_padding(const ir::Graph& graph) const;
  void store_transposed(const ir::Graph& graph);
  void store_before_transposing(const ir::Graph& graph);
  void avoid_repeated_work(const ir::Graph& graph);
  void separate_updates(ir::Value input, const ir::Node& scatter);
  void expose_matrices(const ir::Node& anchor);

  const PassPolicy& policy_;
  std::vector<bool> is_root_;
  std::vector<std::vector<const ir::Node*>> users_;
};

}  // namespace tilestitch::fusion
