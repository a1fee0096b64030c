#include "api/trace.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "compiler/ops/sources.h"

namespace tilestitch::detail {
namespace {

thread_local std::shared_ptr<Trace> current;

/// Makes a trace the current one for a scope, suspending any other.
class Scope {
 public:
  Scope() : outer_(std::exchange(current, std::make_shared<Trace>())) {}
  ~Scope() { current = std::move(outer_); }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  std::shared_ptr<Trace> outer_;
};

ir::Value add_input(const Tensor& tensor, bool is_weight) {
  return ops::input(Trace::graph(), {tensor.dtype(), to_shape(tensor.shape())},
                    to_shape(tensor.strides()), is_weight);
}

}  // namespace

Trace::Result Trace::record(const Specializations::Body& body,
                            const std::vector<Tensor>& arguments) {
  const Scope scope;
  std::vector<Value> inputs;
  inputs.reserve(arguments.size());
  for (const Tensor& argument : arguments) inputs.push_back(wrap(add_input(argument, false)));
  for (const Value& result : body(inputs)) {
    const ir::Value value = unwrap(result);
    graph().outputs.push_back(ops::copy(value, contiguous_strides(value.shape())));
  }
  return {std::move(graph()), std::move(active().weights_)};
}

Trace& Trace::active() {
  if (!current) fail("operators work only inside a function that tilestitch::jit is tracing");
  return *current;
}

ir::Graph& Trace::graph() { return active().graph_; }

Value Trace::wrap(ir::Value value) {
  std::vector<ir::Value>& values = active().values_;
  values.push_back(value);
  return {current, static_cast<int>(values.size()) - 1};
}

ir::Value Trace::unwrap(const Value& value) {
  if (value.trace_ != current || !current) {
    fail("a Value is used outside the traced function that it came from");
  }
  return current->values_[value.id_];
}

std::variant<ir::Value, Number> Trace::unwrap(const Operand& operand) {
  if (const auto* value = std::get_if<Value>(&operand.content_)) return unwrap(*value);
  if (const auto* integer = std::get_if<std::int64_t>(&operand.content_)) return Number(*integer);
  return Number(std::get<double>(operand.content_));
}

Value Trace::capture(const Tensor& weight) {
  std::vector<Tensor>& weights = active().weights_;
  const auto known = std::ranges::find_if(weights, [&](const Tensor& other) {
    return other.raw_data() == weight.raw_data() && other.dtype() == weight.dtype() &&
           other.shape() == weight.shape() && other.strides() == weight.strides();
  });
  if (known != weights.end()) return wrap(graph().inputs().end()[known - weights.end()]);
  weights.push_back(weight);
  return wrap(add_input(weight, true));
}

}  // namespace tilestitch::detail
