#include "tests/support/random_graph.h"

#include <algorithm>
#include <array>
#include <random>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"
#include "compiler/passes/passes.h"
#include "tilestitch/error.h"

namespace tilestitch::test {
namespace {

using ir::Op;
using ir::Value;

/// Values stay small multiples of 1/8, so arithmetic is exact in any order, and comparisons and
/// casts cannot differ by rounding. Inexact operators come only at the outputs.
class Generator {
 public:
  Generator(unsigned seed, bool symbolic)
      : random_(seed), symbolic_(symbolic), is_large_(below(6) == 0) {
    if (symbolic) graph_.symbols["n"] = 19;
  }

  ir::Graph run(bool updates) {
    Shape shape;
    for (auto rank = 1 + below(4); rank > 0; --rank) shape.push_back(any_size());
    while (!is_affordable(shape)) shape.erase(shape.begin());
    pool_.push_back(fresh(shape));
    for (auto steps = 3 + below(10); steps > 0; --steps) {
      const Value result = attempt([&] { return step(recent()); });
      if (result.rank() > 0 && is_affordable(result.shape())) pool_.push_back(result);
    }
    graph_.outputs.push_back(attempt([&] { return finish(pool_.back()); }));
    for (auto more = below(3); more > 0; --more)
      graph_.outputs.push_back(attempt([&] { return finish(recent()); }));
    if (updates && below(6) == 0 && pool_.back().shape() == shape)
      graph_.add_node(Op::update, {pool_.front(), pool_.back() + 1.0}, {}, {});
    return ir::remove_dead_code(graph_);
  }

 private:
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  std::int64_t typical(const Sym& size) const { return size.evaluate(graph_.symbols); }

  bool is_affordable(const Shape& shape, const Sym& times = 1) const {
    return typical(element_count(shape) * times) <=
           (is_large_ ? 30'000 : 6000) * (times == 1 ? 1 : 30);
  }

  /// An operator may refuse its operands, as the maximum of nothing does.
  template <class Build>
  Value attempt(const Build& build) {
    try {
      return build();
    } catch (const UserError&) {
      return pool_.back();
    }
  }

  template <class T, std::size_t N>
  T one_of(const std::array<T, N>& choices) {
    return choices.at(below(N));
  }

  Sym any_size() {
    if (symbolic_ && below(3) == 0) return Sym::symbol("n");
    if (below(100) == 0) return 0;
    if (is_large_ && below(2) == 0)
      return one_of(std::array{48, 63, 64, 65, 127, 130, 257, 515, 4099, 20'011});
    return one_of(std::array{1, 2, 3, 4, 5, 6, 7, 8, 15, 16, 17, 31, 32, 33});
  }

  DType any_dtype() { return static_cast<DType>(below(static_cast<int>(DType::f64) + 1)); }
  DType any_float() {
    return one_of(
        std::array{DType::f32, DType::f32, DType::f32, DType::bf16, DType::f16, DType::f64});
  }

  Value recent() { return pool_.end()[-1 - below(std::min<std::int64_t>(std::ssize(pool_), 3))]; }

  Axes shuffled_axes(std::int64_t rank) {
    Axes axes = all_axes(rank);
    for (std::int64_t i = rank - 1; i > 0; --i) std::swap(axes[i], axes[below(i + 1)]);
    return axes;
  }

  /// An input with its axes in any order in memory, and sometimes with gaps.
  Value fresh(const Shape& shape, DType dtype = DType::f32) {
    // Beside an empty operand, any product looks affordable.
    if (typical(element_count(shape)) > 4'000'000) throw UserError("it is too large");
    Shape strides = contiguous_strides(shape);
    if (below(3) == 0) {
      Sym stride = 1 + below(2);
      const std::int64_t gap = below(3) == 0 ? 1 : 0;
      for (const std::int64_t axis : shuffled_axes(std::ssize(shape))) {
        strides[axis] = stride;
        stride *= shape[axis] + gap;
      }
    }
    const auto is_constant = [](const Sym& size) { return size.is_constant(); };
    const bool is_weight =
        !pool_.empty() && std::ranges::all_of(shape, is_constant) && below(2) == 0;
    return ops::input(graph_, {dtype, shape}, strides, is_weight);
  }

  /// Something that broadcasts against x.
  Value partner(Value x) {
    for (const Value& other : pool_) {
      if (other.shape() == x.shape() && below(2) == 0) return other;
    }
    Shape shape = x.shape();
    for (Sym& size : shape) size = below(4) == 0 ? 1 : size;
    return ops::cast(fresh(shape, below(4) == 0 ? any_dtype() : DType::f32), DType::f32);
  }

  static Value tame(Value x) {
    const Value bounded = ops::with_number(Op::min, ops::with_number(Op::max, x, -4.0), 4.0);
    return ops::unary(Op::floor, bounded * 8.0) * 0.125;
  }

  /// For where implementations may spread NaN differently.
  static Value finite(Value x) { return ops::where(ops::equal(x, x), tame(x), ops::like(x, 0.0)); }

  Value positions(const Shape& shape, const Sym& extent) {
    if (extent == 0 || !is_affordable(shape)) throw UserError("no positions");
    const Value raw = fresh(shape, DType::i64) * ops::literal(graph_, std::int64_t{5}, DType::i64);
    return ops::remainder(raw, ops::size_value(graph_, extent));
  }

  Value regroup(Value x, std::int64_t axis) {
    Shape shape = x.shape();
    if (axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (x.rank() < 4 && mod(shape.back(), 2) == 0) {
      shape.back() = floor_div(shape.back(), 2);
      shape.insert(shape.end() - below(2), 2);
    }
    return ops::reshape(x, shape);
  }

  Value integer_arithmetic(Value x, std::int64_t axis) {
    const DType dtype =
        one_of(std::array{DType::u8, DType::i8, DType::i16, DType::i32, DType::i64});
    const Value a = ops::cast(finite(x) * 8.0, dtype);
    const Value b = ops::cast(finite(partner(x)) * 8.0, dtype);
    const Op op = one_of(std::array{Op::mul, Op::div, Op::rem, Op::shift_left, Op::shift_right,
                                    Op::bit_xor, Op::max});
    Value result =
        ops::elementwise(op, {a, op == Op::div || op == Op::rem ? b | ops::like(b, 1.0) : b});
    if (below(2) == 0)
      result = ops::reduce(one_of(std::array{Op::add, Op::mul, Op::min, Op::bit_or}), result,
                           {axis}, true);
    return ops::cast(ops::remainder(result, ops::like(result, 29.0)), DType::f32) * 0.125;
  }

  Value product(Value x) {
    const DType dtype = any_float();
    Shape other{x.size(-1), any_size()};
    if (!is_affordable(x.shape(), other.back()) || !is_affordable(other, 30)) return x;
    if (x.rank() > 2 && below(2) == 0 && is_affordable(other, x.size(-3)))
      other.insert(other.begin(), x.size(-3));
    const Value left = dtype == DType::f32 && below(2) == 0 ? x : ops::cast(tame(x), dtype);
    const Value result = ops::cast(ops::matmul(left, fresh(other, dtype)), DType::f32);
    return tame(below(2) == 0 ? result : (result + partner(result)) * 0.125);
  }

  /// A convolution or a pooling, over all but the first two axes.
  Value slide(Value x) {
    if (x.rank() < 3) return x;
    ops::Sliding sliding;
    Shape window;
    for (std::int64_t axis = 2; axis < x.rank(); ++axis) {
      const std::int64_t taps = 1 + below(3);
      const std::int64_t step = 1 + below(2);
      const std::int64_t dilation = 1 + below(2);
      const std::int64_t reach = (taps - 1) * dilation;
      const std::int64_t padding =
          provably_at_most(reach + 1, x.size(axis)) ? below(reach + 1) : reach;
      window.emplace_back(taps);
      sliding.steps.push_back(step);
      sliding.dilation.push_back(dilation);
      sliding.before.emplace_back(padding);
      sliding.after.emplace_back(padding);
    }
    sliding = sliding.over(x, window);
    if (!is_affordable(x.shape(), element_count(window) * 4)) return x;
    if (below(3) == 0) return tame(ops::max_pool(x, window, sliding).first);
    const bool is_depthwise = x.size(1).is_constant() && x.size(1) != 0 && below(3) == 0;
    const Shape channels =
        is_depthwise ? Shape{x.size(1), 1} : Shape{one_of(std::array{1, 3, 8, 17}), x.size(1)};
    return tame(ops::convolution(x, fresh(concatenated(channels, window)), std::nullopt, sliding,
                                 is_depthwise ? x.size(1).constant() : 1));
  }

  Value attention(Value x) {
    if (x.rank() < 2) return x;
    const Value queries = finite(x) * 0.25;
    Shape keys = x.shape();
    keys.end()[-2] = any_size();
    Shape values = keys;
    values.back() = any_size();
    Shape scores = x.shape();
    scores.back() = keys.end()[-2];
    if (!is_affordable(scores, x.size(-1) + values.back()) || !is_affordable(values)) return x;
    const std::int64_t masking = below(3);
    const auto mask = masking == 0 ? std::optional(fresh(scores, DType::boolean)) : std::nullopt;
    const Value key = finite(fresh(keys));
    return ops::attention(queries, key, finite(fresh(values)), mask, masking == 1, 0.25);
  }

  Value step(Value x) {
    const std::int64_t axis = below(x.rank());
    const Sym size = x.size(axis);
    const Op reduction = one_of(std::array{Op::add, Op::max, Op::min});
    const bool flag = below(2) == 0;
    Shape resized = x.shape();
    resized[axis] = any_size();
    switch (below(30)) {
      case 0: return ops::unary(one_of(std::array{Op::neg, Op::abs, Op::ceil, Op::round}), x);
      case 1:
      case 2: return ops::elementwise(flag ? Op::sub : reduction, {x, partner(x)});
      case 3: return tame(x * partner(x));
      case 4: return ops::where(ops::less(x, partner(x)), x, -x);
      case 5: return tame(ops::cast(ops::cast(x, any_dtype()), DType::f32));
      case 6: return ops::permute(x, shuffled_axes(x.rank()));
      case 7: return regroup(x, axis);
      case 8: return flag ? ops::flip(x, {axis}) : ops::slice(x, axis, 0, ceil_div(size, 2), 2);
      case 9: return ops::concat({flag ? x : fresh(resized), -x}, axis);
      case 10: return tame(ops::reduce(reduction, x, {axis}, flag));
      case 11:
        return tame(
            x - ops::reduce(reduction, x, flag ? Axes{axis} : all_axes(x.rank(), {axis}), true));
      case 12: return ops::gather(x, axis, positions(resized, size));
      case 13: {
        const Value where = positions(resized, size);
        return tame(ops::scatter(x, axis, where, fresh(resized),
                                 flag ? std::optional(reduction) : std::nullopt));
      }
      case 14: return tame(ops::scan(Op::add, x, axis));
      case 15: return ops::index(x, {positions({any_size()}, x.size(0))}, flag);
      case 16:
      case 17:
      case 18: return product(x);
      case 19: return integer_arithmetic(x, axis);
      case 20:
      case 21: return slide(x);
      case 22:
        return ops::gather(x, axis,
                           ops::sort_order(x, axis, flag, below(2) == 0 ? size : min(size, 3)));
      case 23: {
        Shape before(x.rank(), 0);
        before[axis] = below(4);
        return ops::pad(x, before, Shape(x.rank(), below(2)), 0.5);
      }
      case 24: return x.rank() < 4 ? ops::expand(x, concatenated({any_size()}, x.shape())) : x;
      case 25: return ops::concat({x, -x, x + 1.0, partner(x) + x, x, tame(x * x)}, axis);
      case 26: {
        if (size == 0) return x;
        resized[axis] = 1;
        return ops::update_slice(x, fresh(resized), axis, flag ? 0 : size - 1, below(2) == 0);
      }
      case 27: {
        Axes axes = shuffled_axes(x.rank());
        axes.resize(1 + below(x.rank()));
        const Value total = ops::reduce(reduction, ops::cast(tame(x), any_float()), axes, flag);
        return tame(ops::cast(total, DType::f32));
      }
      case 28: {
        const Value positive = ops::less(ops::like(x, 0.0), x);
        return ops::where(ops::reduce(flag ? Op::bit_or : Op::bit_and, positive, {axis}, true), x,
                          -x);
      }
      default: return x + ops::cast(ops::position_of(Op::max, x, axis, true), DType::f32);
    }
  }

  Value finish(Value x) {
    switch (below(10)) {
      case 0: return ops::softmax(x, below(x.rank()));
      case 1: return ops::gelu(x, false);
      case 2: return ops::copy(x, fresh(x.shape()).node->get<Shape>("strides"));
      case 3: return attention(x);
      case 4: return ops::layer_norm(tame(x), 1, std::nullopt, std::nullopt, 0.5).output;
      case 5: return ops::cast(x, any_dtype());
      default: return x;
    }
  }

  std::mt19937 random_;
  bool symbolic_;
  bool is_large_;
  ir::Graph graph_;
  std::vector<Value> pool_;
};

}  // namespace

ir::Graph random_graph(unsigned seed, bool symbolic, bool updates) {
  return Generator(seed, symbolic).run(updates);
}

}  // namespace tilestitch::test
