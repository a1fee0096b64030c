#include "compiler/fusion/roots.h"

#include <algorithm>
#include <set>

#include "compiler/ir/score_rules.h"
#include "compiler/ir/view_index.h"

namespace tilestitch::fusion {
namespace {

using ir::Family;
using ir::Node;
using ir::Op;
using ir::Value;

/// Bounds the recursion of the inliner.
constexpr int kDeepestInlining = 200;
/// A reshape of a permuted or sliced view needs a division and a remainder for each axis, so each
/// one multiplies the size of an index expression.
constexpr int kMostReshuffles = 3;
/// Clang's time grows faster than a kernel does, so these bound what is inlined into one root.
constexpr int kLargestTree = 600;
constexpr int kMostInlinedParts = 64;
/// A stack is a run of a concat's parts that have one shape. One kernel computes them all, so that
/// they share their common subexpressions.
constexpr std::ptrdiff_t kShortestStack = 6;
constexpr std::ptrdiff_t kTallestStack = 40;

bool is_product_anchor(Op op) { return is_anchor(op) && op != Op::attention && !is_ruled(op); }

/// Whether it is a large permutation, such as a weight's panels. An inlined concat would gather
/// that element by element.
bool is_large_shuffle(Value part) {
  constexpr std::int64_t kFewestElements = 1 << 14;
  return regroups(*part.node) && part.node->operands[0].op() == Op::permute &&
         provably_at_most(kFewestElements, element_count(part.shape()));
}

/// What the node adds to a kernel, in units of one operator.
double own_size_of(const Node& node) {
  constexpr double kGuardedLoad = 8;
  if (node.op == Op::concat) return kGuardedLoad * static_cast<double>(node.operands.size());
  return node.operands.empty() || node.family() == Family::view ? 0 : 1;
}

/// The longest run of inlined nodes that ends in a value.
struct Chain {
  int depth = 0;
  /// Reshapes of elements that another view has put out of order.
  int reshuffles = 0;
  bool is_in_order = true;

  void extend(const Node& node, const Chain& below) {
    depth = std::max(depth, below.depth + 1);
    reshuffles =
        std::max(reshuffles, below.reshuffles + (regroups(node) && !below.is_in_order ? 1 : 0));
    const bool reorders = node.op == Op::permute || node.op == Op::slice || node.op == Op::strided;
    is_in_order &= regroups(node) || (below.is_in_order && !reorders);
  }
};

}  // namespace

bool can_be_inlined(const Node& node) {
  return node.family() == Family::view || node.family() == Family::elementwise ||
         node.op == Op::literal || node.op == Op::iota ||
         (node.op == Op::concat && !is_assembled(node)) || node.op == Op::gather;
}

bool regroups(const Node& node) {
  const auto long_axes = [](Value value) {
    Shape sizes = value.shape();
    std::erase(sizes, 1);
    return sizes;
  };
  return node.op == Op::reshape && long_axes(node.value()) != long_axes(node.operands[0]);
}

bool is_assembled(const Node& node) {
  const auto is_alike = [&](Value part) { return part.shape() == node.operands[0].shape(); };
  const auto parts = std::ssize(node.operands);
  return node.op == Op::concat &&
         (parts > kMostInlinedParts || std::ranges::all_of(node.operands, is_large_shuffle) ||
          (parts >= kShortestStack && std::ranges::all_of(node.operands, is_alike)));
}

std::vector<Stack> stacks_of(const Node& concat) {
  std::vector<Stack> stacks;
  for (Stack rest = concat.operands; !rest.empty(); rest = rest.subspan(stacks.back().size())) {
    const Stack most = rest.first(std::min(std::ssize(rest), kTallestStack));
    const auto differs = [&](Value part) { return part.shape() != most[0].shape(); };
    const auto alike = std::ranges::find_if(most, differs) - most.begin();
    stacks.push_back(rest.first(alike >= kShortestStack ? alike : 1));
  }
  return stacks;
}

Roots::Roots(const ir::Graph& graph, const PassPolicy& policy)
    : policy_(policy), is_root_(graph.value_count()), users_(graph.value_count()) {
  for (const auto& node : graph.nodes()) {
    for (const Value& operand : node->operands) users_[operand.id()].push_back(node.get());
    for (const Value& result : node->values()) is_root_[result.id()] = !can_be_inlined(*node);
  }
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::update) is_root_[node->operands[1].id()] = true;
  }
  store_transposed(graph);
  round_in_epilogues(graph);
  break_deep_chains(graph);
  break_large_trees(graph);
  // A new root in a chain of views changes the strides that other anchors see through it.
  for (std::vector<bool> before; before != is_root_;) {
    before = is_root_;
    for (const auto& node : graph.nodes()) {
      if (is_anchor(node->op)) expose_matrices(*node);
    }
  }
  store_before_transposing(graph);
  avoid_repeated_work(graph);
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::update) separate_updates(node->operands[0], *node->operands[1].node);
  }
}

Roots Roots::inputs_of(const ir::Graph& graph) {
  static constexpr PassPolicy kUnused{};
  Roots roots(kUnused);
  roots.is_root_.resize(graph.value_count());
  for (const Value& input : graph.inputs()) roots.is_root_[input.id()] = true;
  return roots;
}

/// A product that is rounded to 16 bits does that itself, and so stores half the bytes. So does a
/// scan that is rounded.
void Roots::round_in_epilogues(const ir::Graph& graph) {
  std::vector<bool> is_product(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (node->is_step()) continue;
    if (node->op == Op::cast && node->operands[0].op() == Op::scan &&
        bytes_of(node->type().dtype) < bytes_of(node->operands[0].dtype()))
      is_root_[node->first_id] = true;
    const bool keeps_places = node->family() == Family::elementwise || node->op == Op::reshape;
    const auto follows = [&](Value operand) { return is_product[operand.id()]; };
    if (keeps_places && std::ranges::any_of(node->operands, follows)) {
      (is_half(node->type().dtype) ? is_root_ : is_product)[node->first_id] = true;
    } else if (is_product_anchor(node->op)) {
      is_product[node->first_id] = true;
    }
  }
}

/// A scatter into an input, in place, must not read that input while it writes. So updates that
/// depend on the input become a root, which an earlier kernel computes.
void Roots::separate_updates(Value input, const Node& scatter) {
  if (scatter.op != Op::scatter || scatter.operands[0] != input) return;
  std::set<int> seen;
  for (std::vector<Value> open{scatter.operands[1]}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (contains(value) || !seen.insert(value.id()).second) continue;
    open.insert(open.end(), value.node->operands.begin(), value.node->operands.end());
    if (std::ranges::count(value.node->operands, input) == 0) continue;
    is_root_[scatter.operands[1].id()] = true;
    return;
  }
}

void Roots::break_deep_chains(const ir::Graph& graph) {
  std::vector<Chain> chains(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!can_be_inlined(*node)) continue;
    Chain& chain = chains[node->first_id];
    for (const Value& operand : node->operands) chain.extend(*node, chains[operand.id()]);
    if (chain.depth < kDeepestInlining && chain.reshuffles < kMostReshuffles) continue;
    // Windows are larger than their image, so that is stored in their place.
    Value cut = node->value();
    while (cut.op() != Op::strided && cut.node->family() == Family::view)
      cut = cut.node->operands[0];
    const int below = cut.op() == Op::strided ? chains[cut.node->operands[0].id()].reshuffles : 0;
    const bool stores_image = below > 0 && chain.depth < kDeepestInlining;
    is_root_[stores_image ? cut.node->operands[0].id() : node->first_id] = true;
    chain = stores_image ? Chain{chain.depth, chain.reshuffles - below, false} : Chain{};
  }
}

void Roots::break_large_trees(const ir::Graph& graph) {
  // The size of each inlined value's tree, divided among its users, so that it is counted once.
  std::vector<double> shares(graph.value_count());
  const auto share_of = [&](Value it) { return contains(it) ? 0 : shares[it.id()]; };
  for (const auto& node : graph.nodes()) {
    if (!can_be_inlined(*node)) continue;
    double size = own_size_of(*node);
    std::vector<Value> operands = node->operands;
    std::ranges::stable_sort(operands, {}, share_of);
    for (const Value& operand : operands) {
      if (size + share_of(operand) > kLargestTree) is_root_[operand.id()] = true;
      size += share_of(operand);
    }
    const auto users = std::max<std::size_t>(users_[node->first_id].size(), 1);
    shares[node->first_id] = size / static_cast<double>(users);
  }
}

Shape Roots::strides_of(Value value) const {
  const Node& node = *value.node;
  if (node.op == Op::input || node.op == Op::copy) return node.get<Shape>("strides");
  if (node.op == Op::external) return node.get<Shape>(ir::result_strides_key(value.result));
  // An input's new value lies as the input does, so that it can take its place.
  const auto& users = users_[value.id()];
  if (const auto update = std::ranges::find(users, Op::update, &Node::op); update != users.end()) {
    return strides_of((*update)->operands[0]);
  }
  const Node* permutation = permutation_after(value);
  if (permutation == nullptr) return contiguous_strides(value.shape());
  return operand_index(*permutation, contiguous_strides(permutation->type().shape));
}

/// An anchor writes its rows where the permutation that follows wants them, rounded or not, as
/// attention does its heads.
const Node* Roots::permutation_after(Value value) const {
  const auto& users = users_[value.id()];
  const Op maker = value.op() == Op::cast ? value.node->operands[0].op() : value.op();
  const bool keeps_rows = is_anchor(maker) && users.size() == 1 && users[0]->op == Op::permute &&
                          users[0]->integers("axes").back() == value.rank() - 1;
  return keeps_rows ? users[0] : nullptr;
}

std::optional<Value> Roots::only_moved_by(Value copy) const {
  if (copy.op() != Op::copy || strides_of(copy) != contiguous_strides(copy.shape()))
    return std::nullopt;
  for (Value it = copy.node->operands[0]; users_[it.id()].size() == 1; it = it.node->operands[0]) {
    if (it.op() == Op::scatter || it.op() == Op::sort || is_assembled(*it.node)) return it;
    if (it.op() != Op::reshape || contains(it)) break;
  }
  return std::nullopt;
}

Axes Roots::order_of(Value value) const {
  const Node* permutation = is_product_anchor(value.op()) ? permutation_after(value) : nullptr;
  return permutation != nullptr ? permutation->integers("axes") : all_axes(value.rank());
}

Value Roots::under(Value value) const {
  while (!contains(value)) value = value.node->operands[0];
  return value;
}

}  // namespace tilestitch::fusion
