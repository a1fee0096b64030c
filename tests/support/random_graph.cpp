#include "tests/support/random_graph.h"

#include <algorithm>
#include <array>
#include <random>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::test {
namespace {

using ir::Op;
using ir::Value;

/// Values stay small multiples of 1/8, so arithmetic is exact in any order, and comparisons and
/// casts cannot differ by rounding. Inexact operators come only at the outputs.
class Generator {
 public:
  Generator(unsigned seed, bool symbolic) : random_(seed), symbolic_(symbolic) {
    if (symbolic) graph_.symbols["n"] = 19;
  }

  ir::Graph run() {
    Shape shape;
    for (auto rank = 1 + below(3); rank > 0; --rank) shape.push_back(any_size());
    pool_.push_back(fresh(shape));
    for (auto steps = 3 + below(10); steps > 0; --steps) {
      const Value result = step(recent());
      if (result.rank() > 0 && typical(element_count(result.shape())) <= 6000)
        pool_.push_back(result);
    }
    graph_.outputs.push_back(finish(pool_.back()));
    for (auto more = below(3); more > 0; --more) graph_.outputs.push_back(finish(recent()));
    return std::move(graph_);
  }

 private:
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  std::int64_t typical(const Sym& size) const { return size.evaluate(graph_.symbols); }

  template <class T, std::size_t N>
  T one_of(const std::array<T, N>& choices) {
    return choices.at(below(N));
  }

  Sym any_size() {
    if (symbolic_ && below(3) == 0) return Sym::symbol("n");
    return one_of(std::array{1, 2, 3, 4, 6, 7, 16, 17, 33});
  }

  Value recent() { return pool_.end()[-1 - below(std::min<std::int64_t>(std::ssize(pool_), 3))]; }

  Axes shuffled_axes(std::int64_t rank) {
    Axes axes = all_axes(rank);
    for (std::int64_t i = rank - 1; i > 0; --i) std::swap(axes[i], axes[below(i + 1)]);
    return axes;
  }

  /// An input with its axes in any order in memory, and sometimes with gaps.
  Value fresh(const Shape& shape, DType dtype = DType::f32) {
    Shape strides = contiguous_strides(shape);
    if (below(3) == 0) {
      Sym stride = 1 + below(2);
      for (const std::int64_t axis : shuffled_axes(std::ssize(shape))) {
        strides[axis] = stride;
        stride *= shape[axis];
      }
    }
    return ops::input(graph_, {dtype, shape}, strides);
  }

  /// Something that broadcasts against x.
  Value partner(Value x) {
    for (const Value& other : pool_) {
      if (other.shape() == x.shape() && below(2) == 0) return other;
    }
    Shape shape = x.shape();
    for (Sym& size : shape) size = below(4) == 0 ? 1 : size;
    return fresh(shape);
  }

  static Value tame(Value x) {
    const Value bounded = ops::with_number(Op::min, ops::with_number(Op::max, x, -4.0), 4.0);
    return ops::unary(Op::floor, bounded * 8.0) * 0.125;
  }

  Value positions(const Shape& shape, const Sym& extent) {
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

  Value step(Value x) {
    const std::int64_t axis = below(x.rank());
    const Sym size = x.size(axis);
    const Op reduction = one_of(std::array{Op::add, Op::max, Op::min});
    const bool flag = below(2) == 0;
    Shape resized = x.shape();
    resized[axis] = any_size();
    switch (below(18)) {
      case 0: return ops::unary(one_of(std::array{Op::neg, Op::abs, Op::ceil, Op::round}), x);
      case 1:
      case 2: return ops::elementwise(flag ? Op::sub : reduction, {x, partner(x)});
      case 3: return tame(x * partner(x));
      case 4: return ops::where(ops::less(x, partner(x)), x, -x);
      case 5: {
        const DType via =
            one_of(std::array{DType::boolean, DType::i8, DType::i64, DType::bf16, DType::f64});
        return ops::cast(ops::cast(x, via), DType::f32);
      }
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
      case 16: return tame(ops::matmul(x, fresh({x.size(-1), any_size()})));
      default: return x + ops::cast(ops::position_of(Op::max, x, axis, true), DType::f32);
    }
  }

  Value finish(Value x) {
    switch (below(6)) {
      case 0: return ops::softmax(x, below(x.rank()));
      case 1: return ops::gelu(x, false);
      case 2: return ops::copy(x, fresh(x.shape()).node->get<Shape>("strides"));
      default: return x;
    }
  }

  std::mt19937 random_;
  bool symbolic_;
  ir::Graph graph_;
  std::vector<Value> pool_;
};

}  // namespace

ir::Graph random_graph(unsigned seed, bool symbolic) { return Generator(seed, symbolic).run(); }

}  // namespace tilestitch::test
