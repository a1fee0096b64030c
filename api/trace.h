#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"
#include "tilestitch/jit.h"

namespace tilestitch::detail {

/// The graph that a C++ function's operators are being recorded into.
class Trace {
 public:
  struct Result {
    ir::Graph graph;
    /// The captured tensors, which are the graph's inputs after the arguments.
    std::vector<Tensor> weights;
  };

  /// Runs `body` once, on Values of the arguments' types.
  static Result record(const Specializations::Body& body, const std::vector<Tensor>& arguments);

  // These work on the calling thread's trace, and throw UserError if it has none.
  static ir::Graph& graph();
  static Value wrap(ir::Value value);
  static ir::Value unwrap(const Value& value);
  static std::variant<ir::Value, Number> unwrap(const Operand& operand);
  static Value capture(const Tensor& weight);

 private:
  static Trace& active();

  ir::Graph graph_;
  std::vector<ir::Value> values_;  ///< By Value::id_.
  std::vector<Tensor> weights_;
};

}  // namespace tilestitch::detail
