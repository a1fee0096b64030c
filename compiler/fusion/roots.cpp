#include "compiler/fusion/roots.h"

#include <algorithm>
#include <set>

#include "compiler/ir/score_rules.h"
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

bool can_be_inlined(const Node& node) {
  return node.family() == Family::view || node.family() == Family::elementwise ||
         node.op == Op::literal || node.op == Op::iota ||
         (node.op == Op::concat && !is_assembled(node)) || node.op == Op::gather;
}

/// What inlining a value costs, if everything that can be inlined into it is.
struct Work {
  int cost = 0;
  bool reads_memory = true;
};

std::vector<Work> find_work(const ir::Graph& graph) {
  std::vector<Work> work(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!can_be_inlined(*node)) continue;
    Work sum{info(node->op).cost, false};
    for (const Value& operand : node->operands) {
      sum.cost = std::min(sum.cost + work[operand.id()].cost, kTrivialCost + 1);
      sum.reads_memory |= work[operand.id()].reads_memory;
    }
    work[node->first_id] = sum;
  }
  return work;
}

Shape long_axes(Value value) {
  Shape sizes = value.shape();
  std::erase(sizes, 1);
  return sizes;
}

bool moves_last_axis(Value value) {
  if (value.op() != Op::permute) return false;
  const std::int64_t last = value.node->integers("axes").back();
  const Node& source = *value.node->operands[0].node;
  return last != value.rank() - 1 &&
         (source.op != Op::input || source.get<Shape>("strides")[last] != 1);
}

/// Whether a transposition should be done once, into memory, and not inlined into its reader.
/// Sliding windows would transpose each element many times. A concat's loads are conditional, which
/// keeps them from being transposed in registers, a tile at a time.
bool wants_transposed_copy(const Node& reader, Value transposed) {
  constexpr std::int64_t kTile = 16;
  const Sym& down = transposed.node->operands[0].size(-1);
  return reader.op == Op::strided ||
         (reader.op == Op::concat && provably_at_most(kTile, min(transposed.size(-1), down)));
}

/// Whether a product should read its left operand as an image's windows, with no im2col copy. It
/// then steps between the windows' contiguous runs once for each panel of columns, so a copy is
/// cheaper if the runs are short and the columns many.
bool reads_windows(const Node& product, const Shape& batch, Value base, const Shape& strides,
                   bool may_interleave) {
  constexpr std::int64_t kColumnsForEachElement = 16;
  const Value left = product.operands[0];
  const Shape rows = concatenated(batch, {Sym::index("row", left.size(-2))});
  const auto layout = windows_layout(left, rows, base, strides);
  return layout && (may_interleave || !layout->is_interleaved) &&
         provably_at_most(product.value().size(-1), layout->run_length * kColumnsForEachElement);
}

/// Whether a product's kernel should gather the panels of its right operand, in place of an im2col
/// copy.
bool gathers_panels(const Node& product, const Shape& batch, Value base, const Shape& strides) {
  Value view = product.operands[1];
  while (view != base && view.op() != Op::strided) view = view.node->operands[0];
  const auto typical = [](Value it) {
    return element_count(it.shape()).evaluate(it.graph().symbols);
  };
  return view != base && typical(view) > typical(view.node->operands[0]) &&
         separable_layout(product.operands[1], batch, base, strides);
}

/// Whether it multiplies f32 or f64 one term at a time, so that its operands may lie anywhere.
bool has_plain_terms(const Node& product) {
  const auto is_plain = [](Value it) { return is_float(it.dtype()) && !is_half(it.dtype()); };
  return product.op == Op::matmul && product.product_format().parts == 1 &&
         std::ranges::all_of(product.operands, is_plain);
}

/// Whether a broadcast would have its readers transpose each element many times.
bool repeats_transposition(const Node& reader, Value operand) {
  if (reader.op != Op::broadcast || operand.size(-1) == 1) return false;
  while (operand.op() == Op::reshape) operand = operand.node->operands[0];
  if (operand.op() != Op::permute) return false;
  Axes axes = operand.node->integers("axes");
  std::erase_if(axes, [&](std::int64_t axis) { return operand.node->operands[0].size(axis) == 1; });
  return !axes.empty() && axes.back() != std::ranges::max(axes);
}

/// Whether a total over axes of these sizes combines each of the windows by itself.
bool is_stencil(Value windows, Shape sizes) {
  std::erase(sizes, 1);
  const std::int64_t slides = windows.rank() - windows.node->operands[0].rank();
  return element_count(sizes).is_constant() && std::ssize(sizes) <= slides;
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
    const bool regroups =
        node.op == Op::reshape && long_axes(node.value()) != long_axes(node.operands[0]);
    depth = std::max(depth, below.depth + 1);
    reshuffles = std::max(reshuffles, below.reshuffles + (regroups && !below.is_in_order ? 1 : 0));
    const bool reorders = node.op == Op::permute || node.op == Op::slice || node.op == Op::strided;
    is_in_order &= regroups || (below.is_in_order && !reorders);
  }
};

/// How often an inlined value would be evaluated. A site is a place that picks an index to read it
/// at. All uses through one site share an evaluation, and uses through several repeat it.
struct Demand {
  const void* site = nullptr;  ///< A node, or a stack of a concat.
  /// A site that evaluates so few elements that another one may evaluate them again.
  const void* picker = nullptr;
  bool from_many_sites = false;
  bool repeats_elements = false;

  void add(const Demand& other) {
    for (const auto kind : {&Demand::site, &Demand::picker}) {
      if (other.*kind == nullptr) continue;
      from_many_sites |= this->*kind != nullptr && this->*kind != other.*kind;
      this->*kind = other.*kind;
    }
    from_many_sites |= other.from_many_sites;
    repeats_elements |= other.repeats_elements;
  }

  void read_through(const Node& node) {
    if (site != nullptr) site = &node;
    if (picker != nullptr) picker = &node;
  }
};

/// As a loss takes one score from each row. The indices of another gather must all be checked.
bool picks_few(const Node& gather) {
  constexpr std::int64_t kSparsity = 8;
  const Value table = gather.operands[0];
  const auto count = [&](Value it) {
    return element_count(it.shape()).evaluate(gather.graph->symbols);
  };
  return base_of(table).op() != Op::gather && count(gather.value()) <= count(table) / kSparsity;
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
  for (const Value& operand : node.operands) {
    Demand passed = demand;
    if (node.op == Op::gather && &operand == node.operands.data()) {
      passed.repeats_elements = true;
      if (picks_few(node)) passed = {.picker = &node, .from_many_sites = demand.from_many_sites};
    }
    demands[operand.id()].add(passed);
  }
}

}  // namespace

bool is_assembled(const Node& node) {
  const auto is_alike = [&](Value part) { return part.shape() == node.operands[0].shape(); };
  const auto parts = std::ssize(node.operands);
  return node.op == Op::concat &&
         (parts > kMostInlinedParts ||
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
    for (const Value& operand : node->operands) {
      if ((moves_last_axis(operand) && wants_transposed_copy(*node, operand)) ||
          (operand.rank() > 0 && repeats_transposition(*node, operand)))
        is_root_[operand.id()] = true;
    }
  }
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

/// A product that is rounded to 16 bits does that itself, and so stores half the bytes.
void Roots::round_in_epilogues(const ir::Graph& graph) {
  std::vector<bool> is_product(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (node->is_step()) continue;
    const bool keeps_places = node->family() == Family::elementwise || node->op == Op::reshape;
    const auto follows = [&](Value operand) { return is_product[operand.id()]; };
    if (keeps_places && std::ranges::any_of(node->operands, follows)) {
      (is_half(node->type().dtype) ? is_root_ : is_product)[node->first_id] = true;
    } else if (is_product_anchor(node->op)) {
      is_product[node->first_id] = true;
    }
  }
}

/// Only plain loads are transposed a tile at a time. So what is pieced together, looked up or
/// regrouped along its rows is stored as it lies, before a transposition reads it.
void Roots::store_before_transposing(const ir::Graph& graph) {
  constexpr std::int64_t kShortestSide = 8;
  std::vector<bool> is_pieced(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!can_be_inlined(*node) || node->operands.empty()) continue;
    const Value source = node->operands[0];
    const auto inherits = [&](Value it) { return !contains(it) && is_pieced[it.id()]; };
    if (moves_last_axis(node->value())) {
      if (inherits(source) && provably_at_most(kShortestSide, source.size(-1)))
        is_root_[source.id()] = true;
      continue;
    }
    is_pieced[node->first_id] =
        node->op == Op::concat || node->op == Op::gather ||
        (node->op == Op::reshape && source.op() == Op::permute && !moves_last_axis(source) &&
         long_axes(source) != long_axes(node->value())) ||
        (node->op != Op::broadcast && node->op != Op::strided &&
         std::ranges::any_of(node->operands, inherits));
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

/// An anchor reads its operands from memory, through views only if they come down to strides, or
/// to windows.
void Roots::expose_matrices(const Node& anchor) {
  for (const Value& operand : anchor.operands) {
    Value base = operand;
    while (!contains(base) && base.node->family() == Family::view) base = base.node->operands[0];
    if (is_ruled(anchor.op) && &operand - anchor.operands.data() >= matrices_of_ruled(anchor)) {
      is_root_[base.id()] = true;  // The rule reads through any views.
      continue;
    }
    const Shape batch = index_variables("b", take(operand.shape(), all_axes(operand.rank() - 2)));
    const bool is_panels = anchor.has_panels() && &operand == &anchor.operands[1];
    const bool is_strided = !is_panels && matrix_layout(operand, batch, base, strides_of(base));
    const bool is_left = (anchor.op == Op::matmul || anchor.op == Op::packed_matmul) &&
                         &operand == anchor.operands.data();
    const bool is_flexible = policy_.gathers_operands && has_plain_terms(anchor);
    const bool is_readable =
        is_strided ||
        (is_left ? reads_windows(anchor, batch, base, strides_of(base), is_flexible)
                 : is_flexible && gathers_panels(anchor, batch, base, strides_of(base)));
    is_root_[(is_readable ? base : operand).id()] = true;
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
  // Attention writes its heads where the permutation that follows wants them, rounded or not.
  const Op maker = node.op == Op::cast ? node.operands[0].op() : node.op;
  if (!is_anchor(maker) || users.size() != 1 || users[0]->op != Op::permute ||
      users[0]->integers("axes").back() != value.rank() - 1) {
    return contiguous_strides(value.shape());
  }
  return operand_index(*users[0], contiguous_strides(users[0]->type().shape));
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
  if (!is_product_anchor(value.op()) || strides_of(value) == contiguous_strides(value.shape()) ||
      users_[value.id()][0]->op != Op::permute || users_[value.id()].size() != 1)
    return all_axes(value.rank());
  return users_[value.id()][0]->integers("axes");
}

Value Roots::under(Value value) const {
  while (!contains(value)) value = value.node->operands[0];
  return value;
}

}  // namespace tilestitch::fusion
