#pragma once

#include <initializer_list>

#include "frontends/onnx/scope.h"

namespace tilestitch::onnx {

class Call;

/// A row of the table of operators.
struct Operator {
  std::string_view name;
  Operands (*convert)(Call& call);
  /// All that it honours, or that make no difference, parted by blanks. A node that has any other
  /// is refused.
  std::string_view attributes{};
};

/// One node, as the function that converts it sees it. Whatever is missing or of the wrong kind
/// throws UserError.
class Call {
 public:
  Call(const NodeDef& node, Operands inputs, Scope& scope);

  /// It refuses a node with an input that the converter has not asked about.
  Operands to(const Operator& converter);

  const NodeDef& node() const { return node_; }
  Scope& scope() const { return scope_; }
  Builder& builder() const { return scope_.builder(); }
  ir::Graph& graph() const { return builder().graph(); }
  /// Of the node's opset.
  std::int64_t version() const { return scope_.version_of(node_); }

  // --- Inputs and outputs ---

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has(int input) { return operand(input).is_there(); }
  Value operator[](int input);
  std::optional<Value> optional(int input);
  /// From `first` on.
  std::vector<Value> inputs(int first = 0);
  /// It may also be of a narrow type.
  Value codes(int input);
  /// Lets an input of a narrow type pass for one of its wider dtype. Returns that type, or null.
  const ElementType* widen(int input);
  /// It may also be a sequence.
  const Operand& operand(int input);

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }

  // --- Attributes. Without a default, they are required. ---

  bool has(std::string_view name) const { return scope_.attribute_of(node_, name) != nullptr; }
  const Attribute& attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  Axes integers(std::string_view name, std::optional<Axes> otherwise = {}) const;
  /// One of the texts that are `allowed`. The first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> allowed) const;
  /// An axis of a tensor of this rank, counted from 0.
  std::int64_t axis(std::string_view name, std::int64_t rank,
                    std::optional<std::int64_t> otherwise = {}) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  const GraphDef& body(std::string_view name) const;

  /// What older opsets have as this attribute, and newer ones as this input.
  std::optional<Value> moved(std::string_view name, int input);
  /// The same, as distinct axes of a tensor of this rank, counted from 0.
  std::optional<Axes> axes(int input, std::int64_t rank);
  /// A node with a `seed` gives the same random numbers at each call.
  Value random_key() const;

 private:
  const NodeDef& node_;
  Operands inputs_;
  std::vector<bool> was_asked_;
  Scope& scope_;
};

/// For an operator that only moves the elements of its first input, which may then be narrow.
template <Operands (*convert)(Call&)>
Operands moving_codes(Call& call) {
  const ElementType* narrow = call.widen(0);
  Operands results = convert(call);
  for (Operand& it : results) it.narrow = narrow;
  return results;
}

/// Counted from 0. Throws UserError if a tensor of this rank has no such axis.
std::int64_t axis_among(std::int64_t axis, std::int64_t rank);
Axes axes_among(Axes axes, std::int64_t rank);

/// Throws UserError unless the rank is from `least` to `most`.
void expect_rank(Value x, std::int64_t least, std::int64_t most = 64);

}  // namespace tilestitch::onnx
