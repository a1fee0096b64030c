#include "compiler/spmd/rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"

namespace tilestitch::sharding {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using Labels = std::vector<int>;

/// If an index of a gather or a scatter just counts along one of its dims, through all of the
/// table's `axis`, that dim.
std::optional<std::int64_t> counted_dim(Value index, Value table, std::int64_t axis) {
  if (base_of(index).op() != Op::iota) return std::nullopt;
  const Shape variables = index_variables("i", index.shape());
  Shape position = variables;
  for (Value view = index; view.op() != Op::iota; view = view.node->operands[0])
    position = operand_index(*view.node, position);
  const auto dim = std::ranges::find(variables, position[0]) - variables.begin();
  const bool counts = position[0] != 0 && dim < index.rank() && index.size(dim) == table.size(axis);
  return counts ? std::optional(dim) : std::nullopt;
}

constexpr int kWhole = Rule::kWhole;

Labels counting(std::int64_t count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

Labels ending_in(Labels labels, int rows, int columns) {
  labels.end()[-2] = rows;
  labels.back() = columns;
  return labels;
}

/// The operands and the result share all dims but those that `is_whole` picks.
template <class Pick>
Rule alike_except(const Node& node, const Pick& is_whole) {
  Labels labels = counting(node.value().rank());
  for (int& label : labels) label = is_whole(label) ? kWhole : label;
  return {std::vector(node.operands.size(), labels), labels};
}

Rule strided(const Node& node) {
  Rule rule{{Labels(node.operands[0].rank(), kWhole)}, Labels(node.value().rank(), kWhole)};
  const auto sliding =
      ir::is_windows(node) ? std::ssize(node.integers("steps")) : node.operands[0].rank();
  for (int dim = 0; dim < node.operands[0].rank() - sliding; ++dim)
    rule.operands[0][dim] = rule.result[dim] = dim;
  return rule;
}

Rule attention(const Node& node) {
  const Labels all = counting(node.value().rank());
  const Labels queries = ending_in(all, node.has("causal") ? kWhole : all.end()[-2], kWhole);
  const Labels keys = ending_in(all, kWhole, kWhole);
  Rule rule{{queries, keys, keys, queries}, queries};
  rule.operands.resize(node.operands.size());
  return rule;
}

Rule indexing(const Node& node) {
  const bool scatters = node.op == Op::scatter;
  const Value table = node.operands[0];
  const Labels places = counting(node.operands.back().rank());
  // Without a combiner the last update wins, so no rank may have only some of those for an element.
  Labels updates = scatters && !node.has("with") ? Labels(places.size(), kWhole) : places;
  Rule rule{.operands = {{}},
            .result = {},
            .combiner = node.has("with") ? node.combiner() : ops::for_dtype(Op::add, table.dtype()),
            .accumulates = scatters};
  for (std::int64_t axis = 0; axis < table.rank(); ++axis) {
    const auto dim = counted_dim(node.operands.end()[axis - table.rank()], table, axis);
    const bool is_shared = dim && std::ranges::count(rule.operands[0], *dim) == 0;
    if (is_shared) updates[*dim] = places[*dim];
    rule.operands[0].push_back(is_shared ? places[*dim]
                                         : rule.indexed.emplace_back(places.size() + axis));
  }
  rule.operands.resize(node.operands.size(), updates);
  rule.result = scatters ? rule.operands[0] : places;
  return rule;
}

/// A factor that cannot turn one rank's part into NaN or infinity where the whole would not be.
bool is_plain_factor(Value value) {
  if (const auto number = ops::as_literal(value)) return std::isnormal(as_double(*number));
  const Value base = base_of(value);
  return base.op() == Op::cast && base_of(base.node->operands[0]).op() == Op::literal &&
         is_integer(base.node->operands[0].dtype());
}

}  // namespace

Rule rule_for(const Node& node) {
  const Labels all = counting(node.value().rank());
  const auto changes_size = [&](int dim) {
    return node.operands[0].size(dim) != node.value().size(dim);
  };
  switch (node.op) {
    case Op::permute: {
      const Axes axes = node.integers("axes");
      return {{all}, {axes.begin(), axes.end()}};
    }
    case Op::broadcast: return {alike_except(node, changes_size).operands, all};
    case Op::slice:
      return alike_except(node, [&](int dim) {
        return changes_size(dim) || node.get<Shape>("starts")[dim] != 0 ||
               node.get<Shape>("steps")[dim] != 1;
      });
    case Op::strided: return strided(node);
    case Op::concat:
    case Op::scan:
    case Op::sort: return alike_except(node, [&](int dim) { return dim == node.integer("axis"); });
    case Op::reduce: {
      const auto is_reduced = [axes = node.integers("axes")](int dim) {
        return std::ranges::count(axes, dim) > 0;
      };
      return {{all}, alike_except(node, is_reduced).result, node.combiner()};
    }
    case Op::matmul: {
      const auto depth = static_cast<int>(all.size());
      return {{ending_in(all, depth - 2, depth), ending_in(all, depth, depth - 1)}, all};
    }
    case Op::dequantize: return alike_except(node, [](int dim) { return dim > 0; });
    case Op::attention: return attention(node);
    case Op::gather:
    case Op::scatter: return indexing(node);
    default: break;
  }
  if (node.family() == ir::Family::elementwise || node.op == Op::copy)
    return {std::vector(node.operands.size(), all), all};
  Rule rule{{}, Labels(all.size(), kWhole)};
  for (const Value& operand : node.operands) rule.operands.emplace_back(operand.rank(), kWhole);
  return rule;
}

std::vector<int> linear_operands(const Node& node, Op combiner) {
  const bool adds = combiner == Op::add;
  const bool scales = adds && is_float(node.type().dtype);
  switch (node.op) {
    case Op::reshape:
    case Op::permute:
    case Op::slice:
    case Op::copy: return {0};
    case Op::reduce: return node.combiner() == combiner ? Labels{0} : Labels{};
    case Op::concat: return counting(std::ssize(node.operands));
    case Op::neg: return adds ? Labels{0} : Labels{};
    case Op::sub: return adds ? Labels{0, 1} : Labels{};
    case Op::div: return scales && is_plain_factor(node.operands[1]) ? Labels{0} : Labels{};
    default: break;
  }
  if (node.op == Op::mul && scales) {
    return is_plain_factor(node.operands[1])   ? Labels{0}
           : is_plain_factor(node.operands[0]) ? Labels{1}
                                               : Labels{};
  }
  return node.op == combiner ? Labels{0, 1} : Labels{};
}

}  // namespace tilestitch::sharding
