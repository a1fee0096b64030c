// Indexing, reductions, and the layers of neural networks.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"
#include "frontends/cpp/operators/call.h"
#include "tilestitch/operators.h"

namespace tilestitch {
namespace {

using namespace detail;
using ir::Op;

Value reduction(const std::string& name, const Operand& x, const Sizes& axes, bool keep,
                const std::function<ir::Value(ir::Value)>& formula) {
  return call(name, {x}, {{"axes", to_shape(axes)}, {"keep", flag(keep)}},
              [&](const Operands& v) { return formula(v[0]); });
}

/// There is no extreme of no elements.
Value extreme(const std::string& name, const Operand& x, const Sizes& axes, bool keep,
              const std::function<ir::Value(ir::Value)>& formula) {
  const Attribution attribution(name, where_is(x));
  const Value result = reduction(name, x, axes, keep, formula);
  for (const std::int64_t axis : axes) {
    Trace::active().symbols().require(Guard::at_most(1, sym(value_of(x).size(axis))));
  }
  return result;
}

std::pair<Value, Value> sorted(const std::string& name, const Operand& x, std::int64_t axis,
                               bool descending, const Dim& count) {
  const ir::Value value = in(x);
  const Attribution attribution(name, where_is(x));
  const auto formula = [&](const Operands& v) {
    const auto [elements, order] = ops::top_k(v[0], axis, descending, v.node.get<Sym>("count"));
    return std::vector{elements, order};
  };
  const ir::Attributes attributes{
      {"axis", Sym(axis)}, {"descending", flag(descending)}, {"count", sym(count)}};
  const auto results = record({name, attributes, formula}, {value});
  return {out(results[0]), out(results[1])};
}

Value along_axis(const std::string& name, const Operand& x, std::int64_t axis,
                 ir::Value (*formula)(ir::Value, std::int64_t)) {
  return call(name, {x}, {{"axis", Sym(axis)}},
              [&](const Operands& v) { return formula(v[0], axis); });
}

Value activation(const std::string& name, const Operand& x, ir::Value (*formula)(ir::Value)) {
  return call(name, {x}, {}, [&](const Operands& v) { return formula(v[0]); });
}

ir::Attributes attributes_of(const WindowOptions& options) {
  return {{"stride", Sym(options.stride)},
          {"padding", Sym(options.padding)},
          {"dilation", Sym(options.dilation)}};
}

ops::Sliding sliding_of(ir::Value x, const Shape& window, const WindowOptions& options) {
  const Shape padding(window.size(), options.padding);
  return ops::Sliding{Axes(window.size(), options.stride), padding, padding,
                      Axes(window.size(), options.dilation)}
      .over(x, window);
}

/// Without a window that fits, there is no result.
Value with_a_window(const Value& result, std::size_t axes) {
  for (auto axis = -static_cast<std::int64_t>(axes); axis < 0; ++axis) {
    if (result.size(axis) < 1) fail("the window is larger than the tensor that it slides over");
  }
  return result;
}

}  // namespace

Value concat(const std::vector<Value>& parts, std::int64_t axis, Location here) {
  return out(call("concat", here, Trace::active().read(parts), {{"axis", Sym(axis)}},
                  [&](const Operands& x) { return ops::concat(x.values, axis); }));
}

Value embedding(const Operand& table, const Operand& indices) {
  return call("embedding", {table, indices}, {},
              [](const Operands& x) { return ops::embedding(x[0], x[1]); });
}

Value gather(const Operand& x, std::int64_t axis, const Operand& indices) {
  return call("gather", {x, indices}, {{"axis", Sym(axis)}},
              [&](const Operands& v) { return ops::gather(v[0], axis, v[1]); });
}

Value index_copy(const Operand& x, std::int64_t axis, const Operand& indices,
                 const Operand& source) {
  return call("index_copy", {x, indices, source}, {{"axis", Sym(axis)}}, [&](const Operands& v) {
    ops::Subscripts subscripts(ops::checked_axis("index_copy", v[0], axis) + 1);
    subscripts.back() = v[1];
    return ops::index_put(v[0], subscripts, v[2], std::nullopt, false);
  });
}

Value nonzero(const Operand& x) {
  Trace& trace = Trace::active();
  const ir::Value value = in(x);
  const Attribution attribution("nonzero", where_is(x));
  const std::int64_t typical = element_count(value.shape()).evaluate(trace.graph().symbols) / 2;
  const ir::Value total = call("count_nonzero", where_is(x), {value}, {},
                               [](const Operands& v) { return ops::count_nonzero(v[0]); });
  const Sym count = trace.count_of(value, total, typical);
  return out(call("nonzero", where_is(x), {value}, {{"count", count}},
                  [](const Operands& v) { return ops::nonzero(v[0], v.node.get<Sym>("count")); }));
}

Value masked_select(const Operand& x, const Operand& mask) {
  const std::vector operands{in(x), in(mask)};
  const Attribution attribution("masked_select", where_is(x));
  const auto formula = [](const Operands& v) {
    const std::int64_t axes = v[1].rank();
    if (v[1].dtype() != DType::boolean || axes == 0 || axes > v[0].rank() ||
        v[1].shape() != take(v[0].shape(), all_axes(axes))) {
      fail("masked_select({}, {}): the mask must be bool, and have the first sizes", v[0].type(),
           v[1].type());
    }
    return ops::index(v[0], ops::subscripts_at(v[2]), false);
  };
  return out(call("masked_select", where_is(x), {operands[0], operands[1], in(nonzero(mask))}, {},
                  formula));
}

Value sum(const Operand& x, const Sizes& axes, bool keep) {
  return reduction("sum", x, axes, keep,
                   [&](auto v) { return ops::reduce(Op::add, v, axes, keep); });
}

Value mean(const Operand& x, const Sizes& axes, bool keep) {
  return reduction("mean", x, axes, keep, [&](auto v) { return ops::mean(v, axes, keep); });
}

Value amax(const Operand& x, const Sizes& axes, bool keep) {
  return extreme("amax", x, axes, keep,
                 [&](auto v) { return ops::reduce(Op::max, v, axes, keep); });
}

Value amin(const Operand& x, const Sizes& axes, bool keep) {
  return extreme("amin", x, axes, keep,
                 [&](auto v) { return ops::reduce(Op::min, v, axes, keep); });
}

Value argmax(const Operand& x, std::int64_t axis, bool keep) {
  return extreme("argmax", x, {axis}, keep,
                 [&](auto v) { return ops::position_of(Op::max, v, axis, keep); });
}

Value cumsum(const Operand& x, std::int64_t axis) {
  return along_axis("cumsum", x, axis,
                    [](ir::Value v, std::int64_t a) { return ops::scan(Op::add, v, a); });
}

std::pair<Value, Value> sort(const Operand& x, std::int64_t axis, bool descending) {
  return sorted("sort", x, axis, descending, value_of(x).size(axis));
}

std::pair<Value, Value> topk(const Operand& x, const Dim& count, std::int64_t axis) {
  return sorted("topk", x, axis, true, count);
}

Value matmul(const Operand& a, const Operand& b) {
  return call("matmul", {a, b}, {}, [](const Operands& x) { return ops::matmul(x[0], x[1]); });
}

Value relu(const Operand& x) { return activation("relu", x, ops::relu); }
Value sigmoid(const Operand& x) { return activation("sigmoid", x, ops::sigmoid); }
Value silu(const Operand& x) { return activation("silu", x, ops::silu); }
Value gelu(const Operand& x) {
  return activation("gelu", x, [](ir::Value v) { return ops::gelu(v, false); });
}
Value softmax(const Operand& x, std::int64_t axis) {
  return along_axis("softmax", x, axis, ops::softmax);
}
Value log_softmax(const Operand& x, std::int64_t axis) {
  return along_axis("log_softmax", x, axis, ops::log_softmax);
}

Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias, double epsilon) {
  return call("layer_norm", {x, weight, bias}, {{"epsilon", epsilon}}, [&](const Operands& v) {
    return ops::layer_norm(v[0], v[1].rank(), v[1], v[2], epsilon).output;
  });
}

Value rms_norm(const Operand& x, const Operand& weight, double epsilon) {
  return call("rms_norm", {x, weight}, {{"epsilon", epsilon}},
              [&](const Operands& v) { return ops::rms_norm(v[0], v[1], epsilon); });
}

Value attention(const Operand& query, const Operand& key, const Operand& value,
                const AttentionOptions& options) {
  std::vector operands{in(query), in(key), in(value)};
  if (options.mask) operands.push_back(in(*options.mask));
  ir::Attributes attributes{{"causal", flag(options.causal)}};
  if (options.scale) attributes["scale"] = *options.scale;
  return out(call("attention", where_is(query), operands, attributes, [&](const Operands& x) {
    const auto mask = options.mask ? std::optional(x[3]) : std::nullopt;
    return ops::attention(x[0], x[1], x[2], mask, options.causal, options.scale);
  }));
}

Value convolution(const Operand& x, const Operand& weight, const WindowOptions& options,
                  std::int64_t groups) {
  ir::Attributes attributes = attributes_of(options);
  attributes["groups"] = Sym(groups);
  const Value result = call("convolution", {x, weight}, attributes, [&](const Operands& v) {
    const Shape window = take(v[1].shape(), all_axes(v[1].rank(), {0, 1}));
    return ops::convolution(v[0], v[1], std::nullopt, sliding_of(v[0], window, options), groups);
  });
  return with_a_window(result, value_of(weight).shape().size() - 2);
}

Value max_pool(const Operand& x, const Sizes& window, const WindowOptions& options) {
  ir::Attributes attributes = attributes_of(options);
  attributes["window"] = to_shape(window);
  const Value result = call("max_pool", {x}, attributes, [&](const Operands& v) {
    return ops::max_pool(v[0], to_shape(window), sliding_of(v[0], to_shape(window), options)).first;
  });
  return with_a_window(result, window.size());
}

Value average_pool(const Operand& x, const Sizes& window, const WindowOptions& options) {
  ir::Attributes attributes = attributes_of(options);
  attributes["window"] = to_shape(window);
  const Value result = call("average_pool", {x}, attributes, [&](const Operands& v) {
    return ops::average_pool(v[0], to_shape(window), sliding_of(v[0], to_shape(window), options),
                             true, std::nullopt);
  });
  return with_a_window(result, window.size());
}

}  // namespace tilestitch
