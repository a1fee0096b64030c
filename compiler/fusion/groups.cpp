#include "compiler/fusion/groups.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/interruption.h"
#include "compiler/fusion/inliner.h"
#include "compiler/ir/view_index.h"

namespace tilestitch::fusion {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

/// Keeps Clang's time near linear in the size of the graph.
constexpr std::size_t kMostInstructions = 600;
/// A consumer this much larger than a kernel's rows would lose its parallelism by joining them.
constexpr std::int64_t kMostGrowth = 16;

using PlacementsById = std::vector<std::optional<Placement>>;

struct Read {
  Value root;
  Shape index;
  /// Where that is in the order in which the root's kernel walks it, unless the root is placed.
  std::optional<Sym> position;
};

/// A root that is looking for a group.
struct Candidate {
  Member member;
  Shape variables;  ///< An index into the domain.
  std::vector<Read> reads{};
  std::size_t instructions = 0;

  Op op() const { return member.value.op(); }
};

Axes without_units(Axes axes, const Shape& domain) {
  std::erase_if(axes, [&](std::int64_t axis) { return domain[axis] == 1; });
  return axes;
}

Member member_over(Value value, const Shape& domain, const Axes& inner) {
  return {value, domain, without_units(all_axes(std::ssize(domain), inner), domain),
          without_units(inner, domain)};
}

/// The loops that a root would have in a kernel of its own.
Member natural_member(const Node& node, const Roots& roots) {
  const Value value = node.value();
  if (is_anchor(node.op))
    return {value, value.shape(), without_units(roots.order_of(value), value.shape()), {}};
  if (node.op == Op::reduce) {
    return member_over(value, node.operands[0].shape(), node.integers("axes"));
  }
  if (node.op == Op::hadamard) return member_over(value, value.shape(), {value.rank() - 1});
  return member_over(value, value.shape(),
                     node.op == Op::scan ? Axes{node.integer("axis")} : Axes{});
}

/// Whether the operator itself says which axes run within a row.
bool fixes_rows(Op op) { return op == Op::reduce || op == Op::hadamard; }

bool stands_alone(const Node& node) {
  return node.op == Op::scan || node.op == Op::scatter || node.op == Op::sort || is_assembled(node);
}

/// Inlines the node's operands into a throwaway kernel, to learn which roots it reads, and where.
Candidate candidate_for(const Node& node, const Roots& roots, const PlacementsById& placements) {
  const auto& placement = placements[node.first_id];
  const Member member = placement ? member_over(node.value(), placement->source.shape(), {})
                                  : natural_member(node, roots);
  Candidate candidate{member, index_variables("d", member.domain)};
  Kernel trial;
  Inliner inliner(trial, roots, [&](Value root, const Shape& index, int /*guard*/) {
    const Axes order = roots.order_of(root);
    Read& read = candidate.reads.emplace_back(root, index, std::nullopt);
    if (!placements[root.id()])
      read.position = flatten_index(take(index, order), take(root.shape(), order));
    return trial.add({.kind = Instruction::Kind::load});
  });
  if (is_anchor(node.op) || fixes_rows(node.op) || stands_alone(node)) {
    for (const Value& operand : node.operands) {
      inliner.read(operand, index_variables("d", operand.shape()));
    }
  } else if (placement) {
    inliner.read(placement->source, candidate.variables);
  } else {
    inliner.compute(node, candidate.variables);
  }
  candidate.instructions = trial.instructions.size();
  return candidate;
}

Sym row_at(const Member& member, const Shape& domain_index) {
  return flatten_index(take(domain_index, member.outer), take(member.domain, member.outer));
}

Sym row_count(const Member& member) { return element_count(take(member.domain, member.outer)); }

/// Places the roots one by one, in graph order. Each joins a group that it reads, or starts one.
class Grouper {
 public:
  Grouper(const ir::Graph& graph, const Roots& roots)
      : group_of_(graph.value_count(), kNoGroup), placements_(graph.value_count()) {
    for (const auto& node : graph.nodes()) {
      poll_interruption();
      if (node->is_step()) {
        open_[add_group(Form::closed)].group.step = node.get();
        first_after_step_ = static_cast<int>(open_.size());
      } else if (!is_given(node->op) && roots.contains(node->value())) {
        placements_[node->first_id] = placement_of(node->value(), roots);
        place(candidate_for(*node, roots, placements_));
      }
    }
  }

  Grouping finish() {
    Grouping grouping{{}, std::vector<bool>(group_of_.size())};
    for (const auto& [reader, root] : edges_) {
      if (group_of_[reader.id()] != group_of_[root.id()]) grouping.escapes[root.id()] = true;
    }
    std::ranges::sort(open_, {}, &OpenGroup::position);
    for (OpenGroup& open : open_) {
      std::ranges::sort(open.group.members, {}, [](const Member& m) { return m.value.id(); });
      for (Member& member : open.group.members) {
        member.placement = std::move(placements_[member.value.id()]);
        if (member.value.op() == Op::copy) grouping.escapes[member.value.id()] = true;
      }
      const Node* step = open.group.step;
      if (step != nullptr && step->op == Op::update)
        grouping.escapes[step->operands[1].id()] = true;
      if (step != nullptr || !open.group.members.empty()) {
        grouping.groups.push_back(std::move(open.group));
      }
    }
    return grouping;
  }

 private:
  static constexpr int kNoGroup = -1;
  /// What a candidate reads of each group, the latest first.
  using Sources = std::map<int, std::vector<Read>, std::greater<>>;

  /// What a group's loops look like so far, which decides what can still join it.
  enum class Form : std::uint8_t {
    pointwise,  ///< The members line up element for element, so any axes can still become rows.
    rows,       ///< It has a reduction, which has fixed the axes that tell rows apart.
    anchored,   ///< A product or attention. It takes pointwise members, as its epilogue.
    running,    ///< A scan. It takes pointwise members of its own shape.
    closed,     ///< It takes nothing more.
  };

  struct OpenGroup {
    Group group{};
    Form form = Form::closed;
    std::size_t instructions = 0;
    bool is_read_by_others = false;
    int last_source = kNoGroup;  ///< The latest group that it reads.
    /// The groups run in the order of this. It is {own id, max}, or {earlier id, own id} for one
    /// that is hoisted to just before an earlier group which has come to read it.
    std::pair<int, int> position{};
  };

  int add_group(Form form) {
    const auto group = static_cast<int>(open_.size());
    open_.push_back({.form = form, .position = {group, std::numeric_limits<int>::max()}});
    return group;
  }

  static Form form_of(const Node& node) {
    if (is_anchor(node.op)) return Form::anchored;
    if (stands_alone(node)) return node.op == Op::scan ? Form::running : Form::closed;
    return fixes_rows(node.op) ? Form::rows : Form::pointwise;
  }

  void place(Candidate candidate) {
    Sources sources;
    for (const Read& read : candidate.reads) {
      edges_.emplace_back(candidate.member.value, read.root);
      if (const int group = group_of_[read.root.id()]; group >= first_after_step_) {
        sources[group].push_back(read);
      }
    }
    const Form form = form_of(*candidate.member.value.node);
    const bool can_fuse = form == Form::pointwise || form == Form::rows;
    int joined = can_fuse ? find_producer(candidate, sources) : kNoGroup;
    if (joined == kNoGroup) joined = add_group(form);
    add_member(joined, candidate.member);
    open_[joined].instructions += candidate.instructions;
    for (const auto& [group, reads] : std::map(sources.begin(), sources.end())) {
      OpenGroup& source = open_[group];
      if (group == joined || (can_fuse && absorb(joined, source, candidate, reads))) continue;
      source.is_read_by_others = true;
      open_[joined].last_source = std::max(open_[joined].last_source, group);
      if (group > joined) {
        source.position = std::min(source.position, {joined, group});
        source.form = Form::closed;
      }
    }
  }

  /// The latest group that the candidate reads and can join. Any later group that it reads must
  /// then be hoisted above that one, and so must not depend on it. A batch norm joins its
  /// convolution in this way, with the kernel that computes its scales hoisted.
  int find_producer(Candidate& candidate, const Sources& sources) {
    int needed_first = kNoGroup;
    for (const auto& [group, reads] : sources) {
      if (group <= needed_first) break;
      if (fuse_into(open_[group], candidate, reads)) return group;
      needed_first = std::max(needed_first, open_[group].last_source);
    }
    return kNoGroup;
  }

  void add_member(int group, Member member) {
    group_of_[member.value.id()] = group;
    open_[group].group.members.push_back(std::move(member));
  }

  /// Adapts the group or the candidate so that they fit, if they can.
  static bool fuse_into(OpenGroup& open, Candidate& candidate, const std::vector<Read>& reads) {
    if (open.instructions + candidate.instructions > kMostInstructions) return false;
    if (open.form == Form::rows) return adopt_rows(open.group, candidate, reads);
    if (open.form == Form::closed || !lines_up(candidate, reads)) return false;
    if (open.form == Form::running) return follow_scan(open.group.members.front(), candidate);
    if (!fixes_rows(candidate.op())) return true;
    if (open.form == Form::anchored) return false;
    for (Member& member : open.group.members) member = in_domain_of(candidate, member.value);
    open.form = Form::rows;
    return true;
  }

  static bool follow_scan(const Member& scan, Candidate& candidate) {
    if (fixes_rows(candidate.op()) || candidate.member.domain != scan.domain) return false;
    candidate.member = member_over(candidate.member.value, scan.domain, scan.inner);
    return true;
  }

  /// Pulls another group into `joined`, if nothing in between needs it: a pointwise one, or one
  /// with the same rows, as a gate's sums are to those that it gates.
  bool absorb(int joined, OpenGroup& other, const Candidate& candidate,
              const std::vector<Read>& reads) {
    if (other.is_read_by_others ||
        open_[joined].instructions + other.instructions > kMostInstructions)
      return false;
    const bool is_pointwise = other.form == Form::pointwise && lines_up(candidate, reads);
    if (!is_pointwise && !has_same_rows(other, open_[joined], candidate, reads)) return false;
    for (const Member& member : other.group.members)
      add_member(joined, is_pointwise ? in_domain_of(candidate, member.value) : member);
    open_[joined].instructions += other.instructions;
    open_[joined].last_source = std::max(open_[joined].last_source, other.last_source);
    other = {};
    return true;
  }

  static bool has_same_rows(const OpenGroup& other, const OpenGroup& joined, Candidate candidate,
                            const std::vector<Read>& reads) {
    const Axes outer = candidate.member.outer;
    return other.form == Form::rows && joined.form == Form::rows &&
           other.group.members.front().domain == joined.group.members.front().domain &&
           other.group.members.front().inner == joined.group.members.front().inner &&
           adopt_rows(other.group, candidate, reads) && candidate.member.outer == outer;
  }

  static Member in_domain_of(const Candidate& candidate, Value value) {
    Member member = candidate.member;
    member.value = value;
    return member;
  }

  /// Whether element n of the candidate's domain reads just element n of each root.
  static bool lines_up(const Candidate& candidate, const std::vector<Read>& reads) {
    const Shape& domain = candidate.member.domain;
    const Sym position = flatten_index(candidate.variables, domain);
    return std::ranges::all_of(reads, [&](const Read& read) {
      return element_count(read.root.shape()) == element_count(domain) && read.position == position;
    });
  }

  /// Looks for axes of the candidate that walk the group's rows in order.
  static bool adopt_rows(const Group& group, Candidate& candidate, const std::vector<Read>& reads) {
    Shape rows;
    for (const Read& read : reads) {
      if (!read.position) return false;
      const Member& source = *std::ranges::find(group.members, read.root, &Member::value);
      rows.push_back(row_at(source, source.domain_index(read.index)));
    }
    const Shape& domain = candidate.member.domain;
    Axes inner = without_units(all_axes(std::ssize(domain)), domain);
    std::erase_if(inner, [&](auto axis) { return rows[0].depends_on(candidate.variables[axis]); });
    const Member member = member_over(candidate.member.value, domain, inner);
    const Member& first = group.members.front();
    if (std::ranges::count(rows, row_at(member, candidate.variables)) != std::ssize(rows) ||
        row_count(member) != row_count(first) ||
        (fixes_rows(candidate.op()) && member.inner != candidate.member.inner) ||
        provably_at_most(kMostGrowth * element_count(first.domain), element_count(domain))) {
      return false;
    }
    candidate.member = member;
    return true;
  }

  std::vector<OpenGroup> open_;
  int first_after_step_ = 0;
  std::vector<int> group_of_;
  PlacementsById placements_;
  std::vector<std::pair<Value, Value>> edges_;  ///< A root, and one that it reads.
};

}  // namespace

Shape Member::domain_index(const Shape& index) const {
  return value.op() == Op::reduce ? index : ir::reshape_index(index, value.shape(), domain);
}

Grouping find_groups(const ir::Graph& graph, const Roots& roots) {
  return Grouper(graph, roots).finish();
}

}  // namespace tilestitch::fusion
