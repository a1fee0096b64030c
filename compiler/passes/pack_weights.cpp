#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/panels.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {

Graph pack_weights(const Graph& graph, const Target& target) {
  const bool packs_all = backend_of(target).passes.packs_floats;
  const std::vector<BindingTime> known = find_binding_times(graph);
  const auto pack = [&](const Node& node, const std::vector<Value>& operands) {
    if (node.op != Op::matmul || is_broadcast(node.operands[1]) ||
        known[node.first_id] != BindingTime::at_call ||
        known[node.operands[1].id()] != BindingTime::with_weights) {
      return std::optional<Value>();
    }
    const auto parts = static_cast<int>(node.product_format().parts);
    const bool keeps_bytes = packs_all && parts == 1 && operands[0].dtype() == DType::f32 &&
                             ops::origin_dtype(operands[1]) == DType::i8;
    // A product of 16-bit floats is no more exact than their rounding.
    const bool is_rough = is_half(operands[0].dtype()) || widens(base_of(operands[0]));
    const bool can_decode =
        !keeps_bytes && operands[0].dtype() != DType::f64 && operands[0].dtype() != DType::f16;
    if (const auto codes = can_decode ? ops::as_scaled_codes(operands[1], is_rough) : std::nullopt)
      return std::optional(ops::packed_matmul(operands[0], *codes, target));
    if (!packs_all) return std::optional<Value>();
    const Value right = keeps_bytes ? ops::as_bytes(operands[1]) : operands[1];
    return std::optional(ops::packed_matmul(operands[0], right, target, parts));
  };
  return remove_dead_code(merge_common_subexpressions(rewrite(graph, pack)));
}

}  // namespace tilestitch::ir
