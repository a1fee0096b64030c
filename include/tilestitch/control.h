#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tilestitch/value.h"

// Operators that take functions, and those that look at data.
namespace tilestitch {
/// @addtogroup control
/// @{

/// The operands or results of an operator that has several.
using Values = std::vector<Value>;

/// Runs one of two branches, chosen at each call. Both are traced, may use outer Values but not
/// update them, and must return the same types.
Values cond(const Operand& condition, const std::function<Values()>& chosen,
            const std::function<Values()>& otherwise);

/// Replaces the carried values with what `body` makes of them, for as long as `test` is true.
Values while_loop(const std::function<Value(const Values&)>& test,
                  const std::function<Values(const Values&)>& body, const Values& carried,
                  Location here = Location::current());

/// The gradients of the sum of `output`'s elements.
Values grad(const Operand& output, const Values& with_respect_to);
/// The same elements as `x`, through which no gradient flows.
Value detach(const Operand& x);

/// The one element of an integer or bool tensor. If it comes from literals alone, it is a constant.
/// Otherwise it is a new symbol, or in Mode::real an error.
Dim item(const Operand& x);
/// The one element of any tensor, which must come from literals alone.
double number(const Operand& x);
/// The elements that a Value has for the example arguments. Only Mode::real has them.
Tensor example_of(const Value& x);

/// An operator that the caller implements. It runs between subgraphs, in program order.
struct CustomOperator {
  /// Its name in errors and reports.
  std::string name;
  /// Computes the results. It may keep its operands, since their memory is not reused.
  std::function<std::vector<Tensor>(const std::vector<Tensor>&)> run;
  /// Gives the types of the results. Without it, tracing calls `run` on zeros to learn them, which
  /// needs constant shapes.
  std::function<std::vector<TensorType>(const Values&)> result_types{};
  /// For the first operands, their axes in memory from the outermost. The default is row-major.
  std::vector<Sizes> axis_orders{};

  /// Adds a call of the operator to the current trace.
  Values operator()(const Values& operands, Location here = Location::current()) const;
};

/// @}
}  // namespace tilestitch
