#include "tilestitch/control.h"

#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "frontends/cpp/operators/call.h"
#include "frontends/cpp/tracer/bodies.h"

namespace tilestitch {
namespace {

using namespace detail;

/// What a size that depends on data is tuned for.
constexpr std::int64_t kTypicalUnknown = 64;

/// The one element of x, if tracing may rely on it. Without data it is otherwise nothing.
std::optional<Number> peek(std::string_view op, ir::Value x) {
  if (element_count(x.shape()) != 1) {
    fail("{}({}) is ambiguous: it needs exactly one element", op, x.type());
  }
  Trace& trace = Trace::active();
  const TraceOptions& options = trace.context().options;
  std::optional<Tensor> element = trace.known(x);
  if (!element && options.mode == Mode::real) {
    if (!options.bake_data) {
      fail(
          "{}({}) reads data, which would be baked into the graph: use Mode::symbolic, or set "
          "bake_data",
          op, x.type());
    }
    element = trace.example_of(x);
  }
  if (!element) return std::nullopt;
  return read_element(element->to({}).raw_data(), element->dtype(), 0);
}

double known_number(std::string_view op, ir::Value x) {
  const auto element = peek(op, x);
  if (!element)
    fail("{}({}) depends on data, which this trace has none of: use cond()", op, x.type());
  return as_double(*element);
}

std::vector<TensorType> learn_types(const CustomOperator& custom,
                                    const std::vector<ir::Value>& operands) {
  std::vector<Tensor> zeros;
  for (const ir::Value& operand : operands) {
    if (Trace::active().context().options.mode == Mode::symbolic ||
        !element_count(operand.shape()).is_constant()) {
      fail("{} needs result_types, as sizes are symbolic here", custom.name);
    }
    const Tensor& zero =
        zeros.emplace_back(Tensor::empty(evaluate(operand.shape(), {}), operand.dtype()));
    std::memset(zero.raw_data(), 0, zero.numel() * size_of(zero.dtype()));
  }
  const auto paused = TraceScope::paused();
  std::vector<TensorType> types;
  for (const Tensor& result : custom.run(zeros)) types.push_back({result.dtype(), result.shape()});
  return types;
}

}  // namespace

Values cond(const Operand& condition, const std::function<Values()>& chosen,
            const std::function<Values()>& otherwise) {
  const auto branch = [](const std::function<Values()>& function) -> BodyFunction {
    return [&](const auto& /*operands*/) { return Trace::active().read(function()); };
  };
  const ir::Value value = in(condition);
  const Attribution attribution("cond", where_is(condition));
  return Trace::active().wrap(record_cond(value, branch(chosen), branch(otherwise), {}));
}

Values while_loop(const std::function<Value(const Values&)>& test,
                  const std::function<Values(const Values&)>& body, const Values& carried,
                  Location here) {
  const auto traced_test = [&](const std::vector<ir::Value>& values) {
    Trace& trace = Trace::active();
    const ir::Value goes_on = trace.read(test(trace.wrap(values)));
    return record(
        {"", {}, [](const Operands& x) { return std::vector{ops::truth_of(x[0])}; }, true},
        {goes_on});
  };
  const auto traced_body = [&](const std::vector<ir::Value>& values) {
    Trace& trace = Trace::active();
    const Values next = body(trace.wrap(values));
    if (next.size() != values.size()) {
      fail("while_loop carries {} values, but its body returns {}", values.size(), next.size());
    }
    return trace.read(next);
  };
  const std::vector<ir::Value> start = Trace::active().read(carried);
  const Attribution attribution("while_loop", here);
  return Trace::active().wrap(record_loop(traced_test, traced_body, start));
}

Values grad(const Operand& output, const Values& with_respect_to) {
  Trace& trace = Trace::active();
  const std::vector<ir::Value> wanted = trace.read(with_respect_to);
  const ir::Value y = in(output);
  const auto expect_float = [](ir::Value value) {
    if (!is_float(value.dtype()))
      fail("grad: {} is not a float, and has no gradient", value.type());
  };
  expect_float(y);
  std::ranges::for_each(wanted, expect_float);
  for (const Value& value : with_respect_to) trace.expect_paths_visible(value, y);
  const Attribution attribution("grad", where_is(output));
  return trace.wrap(ops::gradients({y}, {ops::expand(ops::like(y, 1.0), y.shape())}, wanted));
}

Value detach(const Operand& x) {
  return call("detach", {x}, {}, [](const Operands& v) { return ops::detach(v[0]); });
}

Dim item(const Operand& x) {
  Trace& trace = Trace::active();
  const ir::Value value = in(x);
  if (is_float(value.dtype()))
    fail("item({}): it needs an integer; number() reads floats", value.type());
  if (const auto element = peek("item", value)) return std::get<std::int64_t>(*element);
  const Attribution attribution("item", where_is(x));
  const ir::Value wide = ops::cast(value, DType::i64);
  const auto part = [&](ir::Value signed_part, std::int64_t typical) {
    const ir::Value positive = ops::with_number(ir::Op::max, signed_part, std::int64_t{0});
    return ops::measure(positive, trace.symbols().name_to_measure(), typical);
  };
  // Symbols are never negative, so one of two stands for each sign.
  const Sym above = part(wide, kTypicalUnknown);
  const bool is_unsigned = value.dtype() == DType::boolean || value.dtype() == DType::u8;
  return trace.symbols().to_dim(is_unsigned ? above : above - part(-wide, 0));
}

double number(const Operand& x) { return known_number("number", in(x)); }

Value::operator bool() const { return known_number("the truth of ", in(*this)) != 0; }

Tensor example_of(const Value& x) { return Trace::active().example_of(in(x)); }

Values CustomOperator::operator()(const Values& operands, Location here) const {
  if (name.empty() || !run) fail("a CustomOperator needs a name, and a function to run");
  Trace& trace = Trace::active();
  std::vector<ir::Value> values = trace.read(operands);
  ir::Node node{
      .op = ir::Op::external, .operands = {}, .attributes = {}, .results = {}, .origin = {}};
  for (const TensorType& type :
       result_types ? result_types(operands) : learn_types(*this, values)) {
    const Shape shape = syms(type.shape);
    node.attributes[ir::result_strides_key(static_cast<int>(node.results.size()))] =
        contiguous_strides(shape);
    node.results.push_back({type.dtype, shape});
  }
  const Attribution attribution(name, here);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Axes row_major = all_axes(values[i].rank());
    const Axes& order = i < axis_orders.size() ? axis_orders[i] : row_major;
    if (!std::ranges::is_permutation(order, row_major)) {
      fail("{}: {} is not an order of the axes of {}", name, bracketed(order), values[i].type());
    }
    values[i] = ops::copy(values[i], dense_strides(values[i].shape(), order));
  }
  std::vector<Extern>& externs = trace.context().externs;
  node.attributes["callee"] = Sym(std::ssize(externs));
  node.attributes["name"] = name;
  node.attributes["reason"] = "it is a custom operator";
  externs.emplace_back(
      [function = run](const auto& tensors, const auto&) { return function(tensors); });
  return trace.wrap(record_again(node, values));
}

}  // namespace tilestitch
