#include <set>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

class HostCopier {
 public:
  explicit HostCopier(const Graph& graph) : rewriter_(graph) {
    for (const auto& node : graph.nodes()) {
      std::vector<Value> operands = rewriter_[node->operands];
      if (node->op == Op::update) {
        operands[1] = unshared(operands[1], operands[0].node->get<Shape>("strides"));
      } else if (node->is_step()) {
        // A loop writes to what it carries.
        for (std::size_t i = 0; node->op == Op::while_loop && i < node->results.size(); ++i)
          operands[i] = copy_of(operands[i], contiguous_strides(operands[i].shape()));
        operands = held_by_host(operands);
      }
      rewriter_.clone(*node, operands);
    }
  }

  Graph finish() {
    Graph result = rewriter_.finish();
    result.outputs = held_by_host(result.outputs);
    return result;
  }

 private:
  static Value copy_of(Value value, const Shape& strides) {
    value.graph().origin = nullptr;
    return ops::copy(value, strides);
  }

  static bool is_held(Value value) {
    return value.op() == Op::input || value.op() == Op::copy || value.node->is_step();
  }

  static std::vector<Value> held_by_host(std::vector<Value> values) {
    for (Value& value : values) {
      if (!is_held(value)) value = copy_of(value, contiguous_strides(value.shape()));
    }
    return values;
  }

  /// An input's new value may be computed straight into the input, so nothing else may hold it.
  Value unshared(Value value, const Shape& strides) {
    const bool is_shared =
        is_held(value) || value.op() == Op::constant || !new_values_.insert(value.id()).second;
    return is_shared ? copy_of(value, strides) : value;
  }

  Rewriter rewriter_;
  std::set<int> new_values_;
};

}  // namespace

Graph copy_for_host(const Graph& graph) { return HostCopier(graph).finish(); }

}  // namespace tilestitch::ir
