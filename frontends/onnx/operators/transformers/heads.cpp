#include "frontends/onnx/operators/transformers/heads.h"

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {

Value split_heads(Builder& builder, Value x, const Sym& heads) {
  expect_rank(x, 3, 3);
  const Sym width = width_of_parts(builder, x, heads);
  x = builder.with_size(x, 2, heads * width);
  return ops::transpose(ops::reshape(x, {x.size(0), x.size(1), heads, width}), 1, 2);
}

Value merged_heads(Value x) {
  return ops::reshape(ops::transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Value repeated_heads(Builder& builder, Value x, const Sym& heads) {
  const Sym given = x.size(1);
  if (given == heads) return x;
  if (given == 0 || provably_at_most(1, mod(heads, given)))
    fail("{} heads cannot share {} in equal groups", heads, given);
  const Sym group = floor_div(heads, given);
  const Value single = ops::reshape(x, {x.size(0), given, 1, x.size(2), x.size(3)});
  const Value copies = ops::expand(single, {x.size(0), given, group, x.size(2), x.size(3)});
  return builder.with_size(ops::reshape(copies, {x.size(0), given * group, x.size(2), x.size(3)}),
                           1, heads);
}

Value after_past(Builder& builder, Value past, Value x) {
  expect_rank(past, 4, 4);
  return concatenation(builder, {past, x}, 2);
}

Value rotated(Builder& builder, Value x, Value cosines, Value sines, bool interleaved) {
  const Sym pairs = cosines.size(-1);
  const Sym rest = x.size(3) - 2 * pairs;
  if (provably_at_most(rest, -1))
    fail("heads of {} elements do not have {} pairs to rotate", x.size(3), pairs);
  builder.equate(min(rest, 0), 0);
  // Projections give the heads of a token side by side, and so should this.
  const Value wide = ops::transpose(ops::widen(x), 1, 2);
  const auto for_each_head = [&](Value angles) {
    expect_rank(angles, 3, 3);
    angles = fitted_to(builder, builder.with_size(angles, 2, pairs), {x.size(0), x.size(2), pairs});
    return ops::reshape(ops::cast(angles, wide.dtype()),
                        {angles.size(0), angles.size(1), 1, pairs});
  };
  cosines = for_each_head(cosines);
  sines = for_each_head(sines);

  const Sym step = interleaved ? 2 : 1;
  const Value first = ops::slice(wide, 3, 0, pairs, step);
  const Value second = ops::slice(wide, 3, interleaved ? 1 : pairs, pairs, step);
  std::vector parts{first * cosines - second * sines, second * cosines + first * sines};
  if (interleaved) {
    const Shape shape{x.size(0), x.size(2), x.size(1), 2 * pairs};
    parts = {ops::reshape(stack(builder, parts, 4), shape)};
  }
  if (rest != 0) parts.push_back(ops::slice(wide, 3, 2 * pairs, rest));
  return ops::transpose(ops::cast(ops::concat(parts, 3), x.dtype()), 1, 2);
}

}  // namespace tilestitch::onnx
