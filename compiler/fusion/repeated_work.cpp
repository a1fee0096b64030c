// The roots that keep a value from being computed more than once.

#include <algorithm>

#include "compiler/fusion/roots.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"

namespace tilestitch::fusion {
namespace {

using ir::Family;
using ir::Node;
using ir::Op;
using ir::Value;

/// The most work that is repeated freely when it touches no memory, such as a causal mask.
constexpr int kTrivialCost = 8;
/// The most work that is repeated under a broadcast, to save a kernel.
constexpr int kCheapCost = 2;

/// What inlining a value costs, if everything that can be inlined into it is.
struct Work {
  int cost = 0;
  bool reads_memory = true;
};

/// Few CPUs have vector instructions for that, so a short list of such values is better looked up.
bool converts_positions(const Node& node) {
  constexpr std::int64_t kLongestTable = 4096;
  return node.op == Op::cast && node.operands[0].dtype() == DType::i64 &&
         is_float(node.type().dtype) && typical_elements(node.value()) <= kLongestTable &&
         typical_elements(node.value()) > 1;
}

std::vector<Work> find_work(const ir::Graph& graph) {
  std::vector<Work> work(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!can_be_inlined(*node)) continue;
    Work sum{converts_positions(*node) ? kTrivialCost : info(node->op).cost, false};
    for (const Value& operand : node->operands) {
      sum.cost = std::min(sum.cost + work[operand.id()].cost, kTrivialCost + 1);
      sum.reads_memory |= work[operand.id()].reads_memory;
    }
    work[node->first_id] = sum;
  }
  return work;
}

/// Whether a total over axes of these sizes combines each of the windows by itself, and they
/// provably keep to their rows.
bool is_stencil(Value windows, Shape sizes) {
  std::erase(sizes, 1);
  const std::int64_t slides = windows.rank() - windows.node->operands[0].rank();
  const Shape index = index_variables("w", windows.shape());
  const auto is_linear = [&](const Sym& position) {
    return std::ranges::all_of(index,
                               [&](const Sym& it) { return it == 0 || position.stride_along(it); });
  };
  return element_count(sizes).is_constant() && std::ssize(sizes) <= slides &&
         std::ranges::all_of(operand_index(*windows.node, index), is_linear);
}

/// How often an inlined value would be evaluated. A site is a place that picks an index to read it
/// at. All uses through one site share an evaluation, and uses through several repeat it.
struct Demand {
  const void* site = nullptr;  ///< A node, or a stack of a concat.
  /// A site that evaluates so few elements that another one may evaluate them again.
  const void* picker = nullptr;
  bool from_many_sites = false;
  bool repeats_elements = false;
  /// An inlined concat evaluates each part at all of its points, however short the part is.
  bool is_in_concat = false;

  void add(const Demand& other) {
    for (const auto kind : {&Demand::site, &Demand::picker}) {
      if (other.*kind == nullptr) continue;
      from_many_sites |= this->*kind != nullptr && this->*kind != other.*kind;
      this->*kind = other.*kind;
    }
    from_many_sites |= other.from_many_sites;
    repeats_elements |= other.repeats_elements;
    is_in_concat |= other.is_in_concat;
  }

  void read_through(const Node& node) {
    if (site != nullptr) site = &node;
    if (picker != nullptr) picker = &node;
  }
};

/// As a loss takes one score from each row, or a split reduction its last few terms. If it reads
/// a gather, all of that one's indices must be checked.
bool picks_few(const Node& reader) {
  constexpr std::int64_t kSparsity = 8;
  const Value table = reader.operands[0];
  return base_of(table).op() != Op::gather &&
         typical_elements(reader.value()) <= typical_elements(table) / kSparsity;
}

/// Adds the demand for a node to that for each of its operands.
void pass_on(Demand demand, const Node& node, std::vector<Demand>& demands) {
  if (is_assembled(node)) {
    for (const Stack& stack : stacks_of(node)) {
      for (const Value& part : stack) demands[part.id()].add({stack.data()});
    }
    return;
  }
  demand.repeats_elements |= node.op == Op::broadcast || node.op == Op::strided;
  demand.is_in_concat |= node.op == Op::concat;
  for (const Value& operand : node.operands) {
    Demand passed = demand;
    if (node.op == Op::gather && &operand == node.operands.data()) {
      passed.repeats_elements = true;
      if (picks_few(node)) passed = {.picker = &node, .from_many_sites = demand.from_many_sites};
    } else if (node.op == Op::slice && !demand.is_in_concat && picks_few(node)) {
      passed.site = nullptr;
      passed.picker = &node;
    }
    demands[operand.id()].add(passed);
  }
}

}  // namespace

/// By id, the padding that only a stencil reads. Its kernel pads one tile at a time, in the cache.
std::vector<bool> Roots::find_staged_padding(const ir::Graph& graph) const {
  std::vector<bool> found(graph.value_count());
  const auto only_user = [&](const Node& node) {
    const auto& users = users_[node.first_id];
    return users.size() == 1 && !contains(node.value()) ? users[0] : nullptr;
  };
  const auto ends_in_stencil = [&](const Node& windows) {
    const Node* reader = &windows;
    while (reader != nullptr && can_be_inlined(*reader)) reader = only_user(*reader);
    return reader != nullptr && reader->op == Op::reduce &&
           is_stencil(windows.value(), take(reader->operands[0].shape(), reader->integers("axes")));
  };
  for (const auto& node : graph.nodes()) {
    if (!policy_.pads_in_place || node->op != Op::strided || !ends_in_stencil(*node)) continue;
    for (Value it = node->operands[0]; only_user(*it.node) != nullptr;) {
      const auto inside = ops::inside_padding(it);
      if (!inside) break;
      found[it.id()] = true;
      it = *inside;
    }
  }
  return found;
}

/// Walks from the results to the inputs, and makes a root of what is too costly to evaluate twice.
void Roots::avoid_repeated_work(const ir::Graph& graph) {
  const std::vector<Work> work = find_work(graph);
  const std::vector<bool> is_staged = find_staged_padding(graph);
  std::vector<Demand> demands(graph.value_count());
  for (auto i = std::ssize(graph.nodes()) - 1; i >= 0; --i) {
    const Node& node = *graph.nodes()[i];
    if (is_given(node.op)) continue;
    Demand demand = demands[node.first_id];
    const auto [cost, reads_memory] = work[node.first_id];
    const bool widens_input =
        ir::widens(node.value()) && base_of(node.operands[0]).op() == Op::input;
    const bool is_free = node.family() == Family::view || widens_input ||
                         is_staged[node.first_id] || (!reads_memory && cost <= kTrivialCost);
    if (!is_free && (demand.from_many_sites || (demand.repeats_elements && cost > kCheapCost))) {
      is_root_[node.first_id] = true;
    }
    if (is_root_[node.first_id]) {
      demand = {&node};
    } else if (node.family() != Family::elementwise) {
      demand.read_through(node);
    }
    pass_on(demand, node, demands);
  }
}

}  // namespace tilestitch::fusion
