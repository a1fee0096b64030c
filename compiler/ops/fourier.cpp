// Fourier transforms as matrix products, one for each factor of the length. Signals lie along the
// columns, as [parts, samples, signals], so that every product is one wide matrix.
#include "compiler/ops/fourier.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// Up to here, a product's arithmetic costs less than another pass over the signals would.
constexpr std::int64_t kWidestRadix = 48;
/// Beyond this, a convolution costs less than the product for a prime factor.
constexpr std::int64_t kLargestPrimeRadix = 400;

/// What is wanted of a transform.
struct Bins {
  Sym count;
  std::int64_t parts;
  bool is_inverse;
};

/// The cosine of some steps, of which `quarter` make a right angle. Its zeros are exact, since the
/// sign of a rounding error would flip a phase from pi to minus pi.
Value cosine_of_steps(Value steps, const Sym& quarter, DType dtype) {
  const Value right_angle = size_value(steps.graph(), max(quarter, 1));
  const Value half_turn = right_angle + right_angle;
  const Value from_half = elementwise(Op::rem, {steps, half_turn + half_turn}) - half_turn;
  const Value beyond = cast(unary(Op::abs, from_half) - right_angle, DType::f64);
  return unary(Op::sin, cast(beyond * (std::numbers::pi / 2) / right_angle, dtype));
}

/// Powers of a root of unity, with their parts along the first axis of `exponents`, which has
/// size 1. A sine is the cosine of a quarter of a turn less.
Value roots_of_unity(Value exponents, const Sym& order, bool is_inverse, DType dtype) {
  Graph& graph = exponents.graph();
  Shape parts(exponents.rank(), 1);
  parts[0] = 2;
  const Value quarters = iota(graph, parts, 0) * size_value(graph, (is_inverse ? 3 : 1) * order);
  return cosine_of_steps(exponents * size_value(graph, 4) + quarters, order, dtype);
}

/// Both have their parts along the first axis, and only `a` may be real.
Value complex_product(Value a, Value b) {
  if (a.size(0) == 1) return a * b;
  const Value imaginary = slice(b, 0, 1, 1);
  return a * slice(b, 0, 0, 1) + flip(a, {0}) * concat({-imaginary, imaginary}, 0);
}

/// The transform of each column, as one product with a real matrix.
Value by_basis(Value x, const Sym& length, const Bins& bins) {
  Graph& graph = x.graph();
  const auto number = [&](const Sym& it) { return size_value(graph, it); };
  const auto along = [&](int axis) {
    return iota(graph, {bins.parts, bins.count, x.size(0), x.size(1)}, axis);
  };
  // Every entry is a cosine, since going from one part to the other adds a quarter of a turn.
  const Value quarters = bins.is_inverse ? along(2) - along(0) : along(0) - along(2);
  const Value steps = along(1) * along(3) * number(4) + (quarters + number(4)) * number(length);
  const Value cosines = cosine_of_steps(iota(graph, {4 * length}, 0), length, DType::f64);
  const Value basis = index(cast(cosines, x.dtype()),
                            {elementwise(Op::rem, {steps, number(max(4 * length, 1))})}, false);
  const Sym depth = x.size(0) * x.size(1);
  const Value product =
      graph.add(Op::matmul,
                {reshape(basis, {bins.parts * bins.count, depth}), reshape(x, {depth, x.size(2)})},
                {{"exact", Sym(1)}});
  return reshape(product, {bins.parts, bins.count, x.size(2)});
}

/// The twiddle factors between the first radix and the others, as [2, radix, rest, 1]. They are a
/// product of small tables, one for each of the others, which saves a cosine for each sample.
Value twiddles(Value model, const Shape& radices, bool is_inverse) {
  Graph& graph = model.graph();
  std::optional<Value> product;
  Sym order = radices[0];
  for (int axis = 2; axis <= std::ssize(radices); ++axis) {
    Shape shape(radices.size() + 1, 1);
    shape[1] = radices[0];
    shape[axis] = radices[axis - 1];
    order = order * shape[axis];
    const Value exponents = iota(graph, shape, 1) * iota(graph, shape, axis);
    const Value table =
        cast(roots_of_unity(exponents, order, is_inverse, DType::f64), model.dtype());
    product = product ? complex_product(*product, table) : table;
  }
  return reshape(product.value(),
                 {2, radices[0], element_count({radices.begin() + 1, radices.end()}), 1});
}

/// Cooley and Tukey's algorithm, for the length that is the product of the radices. The bins of the
/// first radix become further columns, which leaves the results in their order.
Value by_radices(Value x, const Shape& radices, const Bins& bins) {
  if (radices.size() == 1) return by_basis(x, radices[0], bins);
  const Shape others(radices.begin() + 1, radices.end());
  const Sym& radix = radices[0];
  const Sym rest = element_count(others);
  const Sym signals = x.size(2);
  const Sym rows =
      x.size(1).is_constant() && rest.is_constant() ? ceil_div(x.size(1), rest) : radix;
  x = pad(x, {0, 0, 0}, {0, rows * rest - x.size(1), 0}, 0.0);
  x = by_basis(reshape(x, {x.size(0), rows, rest * signals}), radix, {radix, 2, bins.is_inverse});
  x = complex_product(reshape(x, {2, radix, rest, signals}), twiddles(x, radices, bins.is_inverse));
  const Sym count = radix.is_constant() ? ceil_div(bins.count, radix) : rest;
  x = by_radices(reshape(transpose(x, 1, 2), {2, rest, radix * signals}), others,
                 {count, bins.parts, bins.is_inverse});
  return slice(reshape(x, {bins.parts, count * radix, signals}), 1, 0, bins.count);
}

/// Few factors, of about one size. Empty if a prime factor is too large.
Shape radices_of(std::int64_t length) {
  Sizes primes;
  for (std::int64_t prime = 2; prime <= kLargestPrimeRadix; ++prime) {
    for (; length % prime == 0; length /= prime) primes.insert(primes.begin(), prime);
  }
  if (length > 1) return {};
  for (std::size_t count = 1;; ++count) {
    Sizes radices(count, 1);
    bool fits = true;
    for (const std::int64_t prime : primes) {
      std::int64_t& least = *std::ranges::min_element(radices);
      fits &= least == 1 || least * prime <= kWidestRadix;
      least *= prime;
    }
    if (fits) return {radices.begin(), radices.end()};
  }
}

/// Equal radices whose product is little more than `least`. A root is no size, but it lies below
/// each of its tangents, and close to the lowest of a few.
Shape radices_beyond(const Graph& graph, const Sym& least) {
  const auto typical =
      static_cast<double>(std::max<std::int64_t>(least.evaluate(graph.symbols), 2));
  const auto needed = std::lround(std::ceil(std::log(typical) / std::log(kWidestRadix)));
  const std::int64_t count = std::clamp<std::int64_t>(needed, least.is_constant() ? 2 : 3, 5);
  std::optional<Sym> radix;
  for (std::int64_t near = 4; near <= 256; near *= 2) {
    const auto slope = std::llround(std::pow(near, count - 1));
    const Sym tangent = ceil_div(least + (count - 1) * slope * near, count * slope);
    radix = min(radix.value_or(tangent), tangent);
  }
  return Shape(count, radix.value());
}

/// Bluestein's algorithm: a transform of any length is a convolution with a chirp, which longer
/// transforms compute.
Value by_convolution(Value x, const Sym& length, const Bins& bins) {
  Graph& graph = x.graph();
  const Shape radices = radices_beyond(graph, x.size(1) + bins.count);
  const Sym longer = element_count(radices);
  const auto places = [&](const Sym& count) { return iota(graph, {1, count, 1}, 1); };
  const auto chirp = [&](Value at, bool is_inverse) {
    return roots_of_unity(at * at, 2 * length, is_inverse, x.dtype());
  };
  const auto forward = [&](Value it) { return by_radices(it, radices, {longer, 2, false}); };
  const Value lags = where(less(places(longer), size_value(graph, bins.count)), places(longer),
                           size_value(graph, longer) - places(longer));
  const Value filter = forward(chirp(lags, !bins.is_inverse)) / size_value(graph, longer);
  const Value spectrum = forward(complex_product(x, chirp(places(x.size(1)), bins.is_inverse)));
  const Value filtered =
      by_radices(complex_product(spectrum, filter), radices, {bins.count, 2, true});
  return slice(complex_product(filtered, chirp(places(bins.count), bins.is_inverse)), 0, 0,
               bins.parts);
}

}  // namespace

Value fourier_transform(Value x, std::int64_t axis, const Sym& length, bool is_inverse,
                        bool is_one_sided) {
  Graph& graph = x.graph();
  const Sym half = floor_div(length, 2) + 1;
  const bool gives_reals = is_inverse && is_one_sided;
  const bool takes_reals = x.size(0) == 1;
  const Bins bins{is_one_sided && !is_inverse ? half : length, gives_reals ? 1 : 2, is_inverse};
  const auto has_mirror = [&](const Sym& count) {
    const Value bin = iota(graph, {count, 1}, 0);
    return less(like(bin, 0.0), bin) & not_equal(bin + bin, size_value(graph, length));
  };
  // A bin that is its own mirror image is real.
  const auto with_real_ends = [&](Value it) {
    const Value is_real_part = equal(iota(graph, {it.size(0), 1, 1}, 0), size_value(graph, 0));
    return where(is_real_part | has_mirror(it.size(1)), it, like(it, 0.0));
  };

  Axes order = all_axes(x.rank(), {0, axis});
  const Shape signals = take(x.shape(), order);
  order.insert(order.begin(), {0, axis});
  const Sym samples = min(x.size(axis), gives_reals ? half : length);
  x = reshape(permute(slice(x, axis, 0, samples), order),
              {x.size(0), samples, element_count(signals)});
  if (gives_reals) x = where(has_mirror(samples), x * 2, with_real_ends(x));

  const Shape radices =
      length.is_constant() ? radices_of(std::max<std::int64_t>(length.constant(), 1)) : Shape{};
  x = radices.empty() ? by_convolution(x, length, bins) : by_radices(x, radices, bins);
  if (takes_reals && !gives_reals) x = with_real_ends(x);

  Axes back(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return permute(reshape(x, concatenated({bins.parts, bins.count}, signals)), back);
}

}  // namespace tilestitch::ops
