#include "compiler/fusion/kernel_builder.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/fusion/inliner.h"
#include "compiler/fusion/rule_builder.h"
#include "compiler/ir/score_rules.h"
#include "compiler/ir/view_index.h"

namespace tilestitch::fusion {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using Kind = Instruction::Kind;
using Role = Kernel::Buffer::Role;

constexpr int kNone = Instruction::kNone;

Shape variables_in(Shape index) {
  std::erase_if(index, [](const Sym& entry) { return entry.is_constant(); });
  return index;
}

class KernelBuilder {
 public:
  KernelBuilder(const Roots& roots, const std::vector<bool>& escapes)
      : roots_(roots),
        escapes_(escapes),
        inliner_(kernel_, roots, [this](Value root, const Shape& index, int guard) {
          return read_root(root, index, guard);
        }) {}

  BoundKernel build(const std::vector<Member>& members) {
    const auto anchor =
        std::ranges::find_if(members, [](const Member& m) { return is_anchor(m.value.op()); });
    if (members.front().value.op() == Op::scatter) {
      add_scatter(*members.front().value.node);
    } else if (members.front().value.op() == Op::sort) {
      add_sort(*members.front().value.node);
    } else {
      const Member& leader = anchor != members.end() ? *anchor : members.front();
      row_shape_ = take(leader.domain, leader.outer);
      kernel_.outer = row_index_ = index_variables("o", row_shape_);
      if (anchor != members.end()) add_anchor(*anchor);
      for (const Member& member : members) add_member(member);
    }
    return finish();
  }

  /// Each point computes its element of every part, so that the parts share their work.
  BoundKernel build(const Node& concat, Stack stack, const Sym& start) {
    const Shape index = index_variables("o", stack[0].shape());
    const std::int64_t axis = concat.integer("axis");
    kernel_.outer = variables_in(index);
    kernel_.stages.emplace_back();
    Shape place = index;
    place[axis] += start;
    for (const Value& part : stack) {
      add_effect(store(concat.value(), place, inliner_.read(part, index)));
      place[axis] += part.size(axis);
    }
    add_checks();
    return finish();
  }

  /// One stage for each border. The axes before the first padded one are the rows.
  BoundKernel build(Value padded, const Placement& placement) {
    const Shape& shape = padded.shape();
    const Shape rows = index_variables(
        "o", {shape.begin(), std::ranges::mismatch(shape, placement.source.shape()).in1});
    kernel_.outer = variables_in(rows);
    for (const auto& [filler, starts] : placement.borders) {
      Shape index =
          index_variables(fmt::format("s{}_", kernel_.stages.size()),
                          {filler.shape().begin() + std::ssize(rows), filler.shape().end()});
      kernel_.stages.push_back({variables_in(index), {}});
      index = concatenated(rows, index);
      const int element = inliner_.compute(*base_of(filler).node, {});
      for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] += starts[axis];
      if (element_count(filler.shape()) != 0) add_effect(store(padded, index, element));
    }
    return finish();
  }

 private:
  /// A member that has been computed.
  struct Computed {
    const Member* member;
    int instruction;
    int stage;
    int local_buffer = kNone;
  };

  BoundKernel finish() { return {std::move(kernel_), std::move(bound_), {}, inliner_.suspects()}; }

  int current_stage() const { return static_cast<int>(kernel_.stages.size()) - 1; }

  void open_stage(const Shape& extents) {
    const std::string prefix = fmt::format("s{}_", kernel_.stages.size());
    kernel_.stages.push_back({variables_in(index_variables(prefix, extents)), {}});
    inliner_.forget();  // A read that lined up with the last stage's loops does not with these.
  }

  void add_member(const Member& member) {
    const Shape extents = take(member.domain, member.inner);
    if (kernel_.stages.empty() || extents_of(kernel_.stages.back().loops) != extents) {
      open_stage(extents);
    }
    needs_later_stage_ = false;
    Shape index = point_in(member);
    int result = compute(member, index);
    if (needs_later_stage_) {
      inliner_.take_checks();
      open_stage(extents);
      index = point_in(member);
      result = compute(member, index);
    }
    add_checks();
    int local = kNone;
    if (member.value.op() == Op::hadamard) {
      local = add_hadamard(result, extents[0]);
      index = point_in(member);
      result = load(local, index.back(), kNone);
    }
    computed_.emplace(member.value.id(), Computed{&member, result, current_stage(), local});
    if (member.value.op() == Op::reduce) {
      add_effect(result);
      if (!escapes_[member.value.id()]) return;
      open_stage({});
      for (const std::int64_t axis : member.inner) index[axis] = 0;
    } else if (const auto& placement = member.placement) {
      index =
          placement->index_of(ir::reshape_index(index, member.domain, placement->source.shape()));
    } else {
      index = ir::reshape_index(index, member.domain, member.value.shape());
    }
    if (escapes_[member.value.id()]) add_effect(store(member.value, index, result));
  }

  /// Collects the row in a local buffer, transforms it there, and opens a stage to read it back.
  int add_hadamard(int element, const Sym& extent) {
    const int local = add_buffer({Role::local, DType::f32, extent}, {});
    add_effect(inliner_.add(store_to(local, kernel_.stages.back().loops[0], element)));
    open_stage({});
    add_effect(kernel_.add(
        {.kind = Kind::hadamard, .op = Op::hadamard, .buffer = local, .extent = extent}));
    open_stage({extent});
    return local;
  }

  /// The index in a member's domain that the outer loops and the current stage's loops are at.
  Shape point_in(const Member& member) const {
    const Shape row = ir::reshape_index(row_index_, row_shape_, take(member.domain, member.outer));
    Shape index(member.domain.size(), 0);
    for (std::size_t i = 0; i < row.size(); ++i) index[member.outer[i]] = row[i];
    const Shape& loops = kernel_.stages.back().loops;
    for (std::size_t i = 0; i < loops.size(); ++i) index[member.inner[i]] = loops[i];
    return index;
  }

  int compute(const Member& member, const Shape& index) {
    const Node& node = *member.value.node;
    const DType dtype = member.value.dtype();
    if (is_anchor(node.op)) return kernel_.add({.kind = Kind::anchored, .dtype = dtype});
    if (node.op == Op::hadamard) return inliner_.read(node.operands[0], index);
    if (const auto& placement = member.placement) {
      const Value source = placement->source;
      return inliner_.read(source, ir::reshape_index(index, member.domain, source.shape()));
    }
    if (node.op != Op::reduce && node.op != Op::scan) {
      return inliner_.compute(node, ir::reshape_index(index, member.domain, member.value.shape()));
    }
    const int element = inliner_.read(node.operands[0], index);
    if (member.inner.empty()) return element;
    return kernel_.add({.kind = node.op == Op::reduce ? Kind::total : Kind::running,
                        .dtype = dtype,
                        .op = node.combiner(),
                        .operands = {element}});
  }

  int read_root(Value root, const Shape& index, int guard) {
    const auto found = computed_.find(root.id());
    if (found == computed_.end()) {
      return load(buffer_of(root, Role::input), offset_at(index, roots_.strides_of(root)), guard);
    }
    Computed& source = found->second;
    const Member& member = *source.member;
    if (member.inner.empty()) return source.instruction;
    const bool in_this_stage = source.stage == current_stage();
    if (root.op() == Op::reduce) {
      needs_later_stage_ |= in_this_stage;
      return source.instruction;
    }
    const Shape extents = take(member.domain, member.inner);
    const Sym wanted = flatten_index(take(member.domain_index(index), member.inner), extents);
    const Sym written = flatten_index(kernel_.stages[source.stage].loops, extents);
    if (in_this_stage && wanted == written) return source.instruction;
    needs_later_stage_ |= in_this_stage;
    if (source.local_buffer == kNone) {
      source.local_buffer = add_buffer({Role::local, root.dtype(), element_count(extents)}, {});
      kernel_.stages[source.stage].effects.push_back(
          inliner_.add(store_to(source.local_buffer, written, source.instruction)));
    }
    return load(source.local_buffer, wanted, guard);
  }

  void add_matrix(Anchor& anchor, const Node& node, Value operand, const Shape& batch) {
    const Value base = roots_.under(operand);
    const Shape strides = roots_.strides_of(base);
    const bool is_right = anchor.operands.size() == 1;
    const bool is_panels = is_right && node.has_panels();
    const Shape which = is_right && anchor.is_routed() ? Shape{anchor.route} : batch;
    if (const auto layout =
            matrix_layout(operand, is_panels ? concatenated(which, {0}) : which, base, strides)) {
      anchor.operands.push_back(
          {buffer_of(base, Role::input), layout->offset,
           is_panels ? floor_div(operand.size(-1), anchor.format.elements()) : layout->row_stride,
           layout->column_stride});
      return;
    }
    if (is_right) {
      anchor.gathered = separable_layout(operand, batch, base, strides);
    } else {
      anchor.windows = windows_layout(operand, concatenated(batch, {kernel_.row()}), base, strides);
    }
    ensure(is_right ? anchor.gathered.has_value() : anchor.windows && anchor.operands.empty(),
           "an anchor's operand is not strided");
    anchor.operands.push_back({buffer_of(base, Role::input), 0, 0, 1});
  }

  void add_anchor(const Member& member) {
    const Node& node = *member.value.node;
    const Value result = member.value;
    const Shape batch = index_variables("o", batch_of(result));
    // These two are loops even if they have one step.
    const Shape place{Sym::index("row", result.size(-2)), Sym::index("column", result.size(-1))};
    kernel_.outer = concatenated(variables_in(batch), place);
    row_index_ = take(concatenated(batch, place), member.outer);

    Anchor anchor{.op = node.op, .dtype = result.dtype(), .depth = node.operands[0].size(-1)};
    anchor.format = node.product_format();
    if (node.op == Op::routed_matmul) {
      anchor.op = node.has_panels() ? Op::packed_matmul : Op::matmul;
      anchor.route = Sym::index("route", node.operands[1].size(0));
    }
    const auto matrices = is_ruled(node.op) ? matrices_of_ruled(node) : std::ssize(node.operands);
    for (const Value& operand : std::span(node.operands).first(matrices))
      add_matrix(anchor, node, operand, batch);
    if (is_ruled(node.op)) {
      anchor.rule =
          build_rule(node, batch, roots_, [&](Value it) { return buffer_of(it, Role::input); });
      if (std::ranges::any_of(anchor.rule->instructions, can_fault)) inliner_.suspect(node);
    }
    if (node.op == Op::attention_backward) {
      anchor.value_width = node.operands[2].size(-1);
      anchor.parts = node.integer("parts");
    }
    if (node.op == Op::attention || is_ruled(node.op)) {
      anchor.keys = node.operands[1].size(-2);
      if (anchor.is_packed()) {
        anchor.keys = node.operands[3].size(-1);
        anchor.sequences = node.operands[4].size(-2);
      }
      anchor.scale = node.get<double>("scale");
      anchor.causal = node.has("causal");
      anchor.lse = node.has("lse");
      anchor.strict = node.has("strict");
      anchor.mask_replaces = node.has("replaces");
    }
    kernel_.anchor = anchor;
  }

  /// One stage copies the base and the next writes the updates, in order. The axes along which
  /// the updates do not move are the rows.
  void add_scatter(const Node& node) {
    const Value base = node.operands[0];
    const Value updates = node.operands[1];
    Shape from = index_variables("u", updates.shape());
    Shape to = index_variables("t", base.shape());
    const Shape targets = inliner_.place(node, from, kNone).index;
    inliner_.take_checks();
    Shape update_loops = variables_in(from);
    Shape copy_loops;
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      const auto loop = std::ranges::find(update_loops, targets[axis]);
      if (loop != update_loops.end() && loop->extent() == base.shape()[axis]) {
        kernel_.outer.push_back(to[axis] = *loop);
        update_loops.erase(loop);
      } else {
        copy_loops.push_back(to[axis]);
      }
    }

    inliner_.forget();
    kernel_.stages.push_back({variables_in(copy_loops), {}});
    add_effect(store(node.value(), to, inliner_.read(base, to)));
    add_checks();

    kernel_.stages.push_back({update_loops, {}});
    const Inliner::Place target = inliner_.place(node, from, kNone);
    const int write = store(node.value(), target.index, inliner_.read(updates, from), target.guard);
    if (node.has("with")) kernel_.instructions[write].op = node.combiner();
    add_checks();
    add_effect(write);
  }

  /// Each row gathers its keys, sorts them, and stores their old positions.
  void add_sort(const Node& node) {
    const Value keys = node.operands[0];
    const std::int64_t axis = node.integer("axis");
    const Sym& extent = keys.size(axis);
    const Sym& count = node.value().size(axis);
    const int local = add_buffer({Role::local, DType::i64, Instruction::kSortSpace * extent}, {});
    Shape index = index_variables("o", keys.shape());
    index[axis] = 0;
    kernel_.outer = variables_in(index);

    index[axis] = Sym::index("key", extent);
    kernel_.stages.push_back({{index[axis]}, {}});
    add_effect(inliner_.add(store_to(local, index[axis], inliner_.read(keys, index))));
    add_checks();

    kernel_.stages.emplace_back();
    add_effect(kernel_.add({.kind = Kind::sort,
                            .dtype = DType::i64,
                            .op = Op::sort,
                            .buffer = local,
                            .index = count,
                            .extent = extent}));

    index[axis] = Sym::index("rank", count);
    kernel_.stages.push_back({{index[axis]}, {}});
    add_effect(store(node.value(), index, load(local, index[axis], kNone)));
  }

  void add_effect(int instruction) { kernel_.stages.back().effects.push_back(instruction); }

  void add_checks() {
    for (const int check : inliner_.take_checks()) add_effect(check);
  }

  int load(int buffer, const Sym& offset, int guard) {
    return inliner_.add({.kind = Kind::load,
                         .dtype = kernel_.buffers[buffer].dtype,
                         .guard = guard,
                         .buffer = buffer,
                         .index = offset});
  }

  int store(Value root, const Shape& index, int element, int guard = kNone) {
    const Sym offset = offset_at(index, roots_.strides_of(root));
    return inliner_.add(store_to(buffer_of(root, Role::output), offset, element, guard));
  }

  Instruction store_to(int buffer, const Sym& offset, int element, int guard = kNone) const {
    return {.kind = Kind::store,
            .dtype = kernel_.buffers[buffer].dtype,
            .operands = {element},
            .guard = guard,
            .buffer = buffer,
            .index = offset};
  }

  int buffer_of(Value root, Role role) {
    const auto found = std::ranges::find(bound_, root);
    if (found != bound_.end()) return static_cast<int>(found - bound_.begin());
    return add_buffer({role, root.dtype(), span_of(root.shape(), roots_.strides_of(root))}, root);
  }

  int add_buffer(Kernel::Buffer buffer, Value root) {
    kernel_.buffers.push_back(std::move(buffer));
    bound_.push_back(root);
    return static_cast<int>(bound_.size()) - 1;
  }

  const Roots& roots_;
  const std::vector<bool>& escapes_;
  Kernel kernel_;
  std::vector<Value> bound_;
  Inliner inliner_;
  Shape row_shape_;
  Shape row_index_;
  std::map<int, Computed> computed_;  ///< By value id.
  bool needs_later_stage_ = false;
};

}  // namespace

std::vector<BoundKernel> build_kernels(const Group& group, const Roots& roots,
                                       const std::vector<bool>& escapes) {
  const Node& node = *group.members.front().value.node;
  std::vector<BoundKernel> kernels;
  if (!is_assembled(node)) {
    for (const Member& member : group.members) {
      const auto& placement = member.placement;
      if (placement && !placement->borders.empty())
        kernels.push_back(KernelBuilder(roots, escapes).build(member.value, *placement));
    }
    kernels.push_back(KernelBuilder(roots, escapes).build(group.members));
    return kernels;
  }
  Sym start = 0;
  for (const Stack& stack : stacks_of(node)) {
    kernels.push_back(KernelBuilder(roots, escapes).build(node, stack, start));
    start += stack[0].size(node.integer("axis")) * std::ssize(stack);
  }
  return kernels;
}

}  // namespace tilestitch::fusion
