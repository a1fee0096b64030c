// Views, and the updates in place that show through them.
#include "compiler/ops/views.h"

#include <numeric>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "frontends/cpp/operators/call.h"
#include "tilestitch/operators.h"

namespace tilestitch {
namespace {

using namespace detail;

ir::Value reshaped(ir::Value value, const Shape& shape, const Location& here) {
  return call("reshape", here, {value}, {{"shape", shape}},
              [](const Operands& x) { return ops::reshape(x[0], x.node.get<Shape>("shape")); });
}

ir::Value permuted(ir::Value value, const Sizes& axes, const Location& here) {
  return call("permute", here, {value}, {{"axes", to_shape(axes)}},
              [&](const Operands& x) { return ops::permute(x[0], axes); });
}

Value update_with(Value (*combine)(const Operand&, const Operand&), const Value& target,
                  const Operand& other) {
  const Value result = combine({target, where_is(other)}, other);
  if (category_of(result.dtype()) > category_of(target.dtype())) {
    fail("a result of dtype {} cannot update a tensor of dtype {}", result.dtype(), target.dtype());
  }
  return assign(target, {result, where_is(other)});
}

}  // namespace

Value reshape(const Operand& x, const Dims& shape) {
  return Trace::active().view_of(
      value_of(x),
      {[to = syms(shape), here = where_is(x)](ir::Value base) { return reshaped(base, to, here); },
       [here = where_is(x)](ir::Value base, ir::Value updated) {
         return reshaped(updated, base.shape(), here);
       }});
}

Value permute(const Operand& x, const Sizes& axes) {
  const auto forward = [axes, here = where_is(x)](ir::Value base) {
    return permuted(base, axes, here);
  };
  const auto inverse = [axes, here = where_is(x)](ir::Value base, ir::Value updated) {
    Sizes back(axes.size());
    for (std::int64_t i = 0; i < base.rank(); ++i)
      back[ops::checked_axis("permute", base, axes[i])] = i;
    return permuted(updated, back, here);
  };
  return Trace::active().view_of(value_of(x), {forward, inverse});
}

Value transpose(const Operand& x, std::int64_t first_axis, std::int64_t second_axis) {
  const auto swap = [=, here = where_is(x)](ir::Value value) {
    return call("transpose", here, {value}, {{"axes", Shape{first_axis, second_axis}}},
                [&](const Operands& v) { return ops::transpose(v[0], first_axis, second_axis); });
  };
  return Trace::active().view_of(
      value_of(x), {swap, [swap](ir::Value /*base*/, ir::Value updated) { return swap(updated); }});
}

Value broadcast_to(const Operand& x, const Dims& shape) {
  const auto forward = [to = syms(shape), here = where_is(x)](ir::Value base) {
    return call("broadcast_to", here, {base}, {{"shape", to}},
                [](const Operands& v) { return ops::expand(v[0], v.node.get<Shape>("shape")); });
  };
  const auto inverse = [here = where_is(x)](ir::Value base, ir::Value updated) {
    if (element_count(base.shape()) != element_count(updated.shape())) {
      fail("{} cannot be updated in place: it is a broadcast of {}", updated.type(), base.type());
    }
    return reshaped(updated, base.shape(), here);
  };
  return Trace::active().view_of(value_of(x), {forward, inverse});
}

Value narrow(const Operand& x, std::int64_t axis, const Dim& start, const Dim& length) {
  const ir::Attributes place{{"axis", Sym(axis)}, {"start", sym(start)}, {"length", sym(length)}};
  const auto forward = [=, here = where_is(x)](ir::Value base) {
    return call("narrow", here, {base}, place, [&](const Operands& v) {
      return ops::slice(v[0], axis, v.node.get<Sym>("start"), v.node.get<Sym>("length"));
    });
  };
  const auto inverse = [=, here = where_is(x)](ir::Value base, ir::Value updated) {
    return call("update_slice", here, {base, updated}, place, [&](const Operands& v) {
      return ops::update_slice(v[0], v[1], axis, v.node.get<Sym>("start"),
                               base.op() == ir::Op::input);
    });
  };
  return Trace::active().view_of(value_of(x), {forward, inverse});
}

std::vector<Value> split(const Operand& x, std::int64_t axis, const Dims& lengths) {
  const Dim total = std::accumulate(lengths.begin(), lengths.end(), Dim(0));
  const Value whole = value_of(x);
  const Attribution attribution("split", where_is(x));
  Trace::active().symbols().require(Guard::equal(sym(total), sym(whole.size(axis))));
  std::vector<Value> parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(narrow({whole, where_is(x)}, axis, start, length));
    start = start + length;
  }
  return parts;
}

Value assign(const Value& target, const Operand& source) {
  Trace& trace = Trace::active();
  const ir::Value old = trace.read(target);
  const ir::Value fitted = call(
      "assign", where_is(source), {old, in(source, old.dtype())}, {},
      [](const Operands& x) { return ops::expand(ops::cast(x[1], x[0].dtype()), x[0].shape()); });
  trace.write(target, fitted);
  return target;
}

Value operator+=(const Value& target, const Operand& other) {
  return update_with(operator+, target, other);
}
Value operator-=(const Value& target, const Operand& other) {
  return update_with(operator-, target, other);
}
Value operator*=(const Value& target, const Operand& other) {
  return update_with(operator*, target, other);
}
Value operator/=(const Value& target, const Operand& other) {
  return update_with(operator/, target, other);
}

}  // namespace tilestitch
