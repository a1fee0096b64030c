#include "distributed/generator_placements.h"

#include <ranges>

#include "base/placements.h"
#include "serving/generation/format.h"

namespace tilestitch {
namespace {

/// The axis of `operand` that has the same elements as `axis` of its reshape.
std::optional<std::int64_t> axis_before_reshape(ir::Value reshaped, std::int64_t axis) {
  const ir::Value operand = reshaped.node->operands[0];
  const Sym stride = contiguous_strides(reshaped.shape())[axis];
  const Shape strides = contiguous_strides(operand.shape());
  for (std::int64_t it = 0; it < operand.rank(); ++it) {
    if (strides[it] == stride && operand.size(it) == reshaped.size(axis)) return it;
  }
  return std::nullopt;
}

/// By id, the values that reach a sort before any product, as a router's scores do. Every rank
/// needs all of those.
std::vector<bool> values_that_are_ranked(const ir::Graph& graph) {
  std::vector<bool> is_ranked(graph.value_count());
  for (const auto& node : graph.nodes() | std::views::reverse) {
    const ir::Node& it = *node;
    if (it.is_step() || it.op == ir::Op::matmul) continue;
    if (it.op != ir::Op::sort && !is_ranked[it.value().id()]) continue;
    for (const ir::Value& operand : it.operands) is_ranked[operand.id()] = true;
  }
  return is_ranked;
}

/// Splits products in pairs. One whose activations are whole has its columns split, and the next
/// one its depth, so that only that one's result has to be added up across the ranks.
class PairedProducts {
 public:
  explicit PairedProducts(const Sizes& mesh) : mesh_(mesh) {}

  void add(const ir::Graph& graph) {
    const std::vector<bool> is_ranked = values_that_are_ranked(graph);
    std::vector<bool> is_split(graph.value_count());
    for (const auto& node : graph.nodes()) {
      if (node->results.size() != 1) continue;
      const ir::Value result = node->value();
      bool splits =
          std::ranges::any_of(node->operands, [&](ir::Value it) { return is_split[it.id()]; });
      if (generation::is_cache(result)) place(result, generation::kHeadsAxis);
      if (node->has("embedding") && is_vocabulary(node->operands[0], graph))
        split(node->operands[0], 0);
      if (node->op == ir::Op::matmul && !is_ranked[result.id()]) {
        // The weights may be on either side.
        const ir::Value left = node->operands[0], right = node->operands[1];
        const std::int64_t last = result.rank() - 1;
        const bool ends_pair = splits && (split(right, last - 1) || split(left, last));
        splits = !ends_pair && (split(right, last) || split(left, last - 1) || splits);
      }
      is_split[result.id()] = splits;
    }
  }

  NamedPlacements placements() const { return {placed_.begin(), placed_.end()}; }

 private:
  static bool is_vocabulary(ir::Value table, const ir::Graph& graph) {
    return !graph.outputs.empty() && table.size(0) == graph.outputs[0].size(-1);
  }

  /// An input keeps the first axis that it is given.
  bool place(ir::Value input, std::int64_t axis) {
    const Placements wanted(mesh_.size(), Shard{axis});
    return placed_.try_emplace(name_of(input), wanted).first->second == wanted;
  }

  /// Splits the weight behind `value` so that this axis is split. False if there is no such way.
  bool split(ir::Value value, std::int64_t axis) {
    if (!provably_at_most(ranks_in(mesh_), value.size(axis))) return false;
    const std::vector<ir::Value>& operands = value.node->operands;
    switch (value.op()) {
      case ir::Op::input: return role_of(value) == Role::weight && place(value, axis);
      case ir::Op::permute: return split(operands[0], value.node->integers("axes")[axis]);
      case ir::Op::dequantize: return axis == 0 && split(operands[0], 0) && split(operands[1], 0);
      case ir::Op::reshape: {
        const auto before = axis_before_reshape(value, axis);
        return before && split(operands[0], *before);
      }
      case ir::Op::cast:
      case ir::Op::broadcast:
      case ir::Op::slice:
      case ir::Op::gather: {  // Of whole matrices, as of experts.
        const std::int64_t before = axis - value.rank() + operands[0].rank();
        return before >= 0 && operands[0].size(before) == value.size(axis) &&
               split(operands[0], before);
      }
      default: return false;
    }
  }

  const Sizes& mesh_;
  std::map<std::string, Placements> placed_;
};

}  // namespace

NamedPlacements or_those_of_generator(NamedPlacements named, const std::vector<ir::Entry>& entries,
                                      const Sizes& mesh) {
  const auto has_caches = [](const ir::Entry& it) {
    return std::ranges::any_of(it.graph.inputs(), generation::is_cache);
  };
  if (!named.empty() || mesh.empty() || std::ranges::none_of(entries, has_caches)) return named;
  PairedProducts products(mesh);
  for (const ir::Entry& it : entries) products.add(it.graph);
  named = products.placements();
  named.emplace_back("output_0", Placements(mesh.size(), Replicate{}));
  return named;
}

}  // namespace tilestitch
