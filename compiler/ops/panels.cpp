#include "compiler/ops/panels.h"

#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "runtime/engine.h"

namespace tilestitch::ops {
namespace {

/// [..., depth, columns] becomes [..., panels, depth / terms, width * terms], where each `terms`
/// rows are interleaved into one.
Value into_panels(Value matrices, std::int64_t width, int terms) {
  const Sym panels = ceil_div(matrices.size(-1), width);
  const Sym steps = floor_div(matrices.size(-2), terms);
  const Shape batch = batch_of(matrices);
  Shape after(matrices.rank(), 0);
  after.back() = panels * width - matrices.size(-1);
  const Value padded = pad(matrices, Shape(matrices.rank(), 0), after, 0.0);
  const Value parts = reshape(padded, {element_count(batch), steps, terms, panels, width});
  return reshape(permute(parts, {0, 3, 1, 4, 2}),
                 concatenated(batch, {panels, steps, width * terms}));
}

Value multiply_panels(Value a, Value panels, const Sym& columns, const Engine& engine,
                      ir::Attributes attributes = {}) {
  Shape shape = a.shape();
  shape.back() = columns;
  attributes["terms"] = Sym(engine.terms);
  if (engine.parts > 1) attributes["split"] = Sym(1);
  if (engine.needs_small_weights) attributes["small"] = Sym(1);
  return a.graph().add(Op::packed_matmul, {a, panels}, attributes, {engine.accumulator, shape});
}

}  // namespace

Value packed_matmul(Value a, Value b, const Target& target, int parts) {
  const Engine& engine =
      *engines_for(target, a.dtype(), b.dtype(), parts, are_small_codes(b)).front();
  Value panels = into_panels(b, engine.panel_columns(target), engine.terms);
  if (parts > 1) {
    const Value high = cast(panels, DType::bf16);
    panels = concat({high, cast(panels - widen(high), DType::bf16)}, -1);
  }
  return multiply_panels(a, panels, b.size(-1), engine);
}

Value packed_matmul_of_nibbles(Value a, Value groups, const Target& target) {
  using ir::nibbles::kGroupBytes;
  constexpr std::int64_t kHalves = ir::nibbles::kGroup / 2;
  const Engine& engine = *engines_for(target, a.dtype(), DType::i8).front();
  const std::int64_t width = engine.panel_columns(target);
  const Sym& columns = groups.size(0);
  const Sym count = floor_div(groups.size(1), kGroupBytes);
  const auto part = [&](std::int64_t first, std::int64_t bytes, int terms) {
    const Value some = slice(reshape(groups, {columns, count, kGroupBytes}), 2, first, bytes);
    const Value panels =
        into_panels(transpose(reshape(some, {columns, count * bytes}), 0, 1), width, terms);
    return reshape(panels, {panels.size(0), count, width * bytes});
  };
  return multiply_panels(a, concat({part(0, kHalves, engine.terms), part(kHalves, 2, 2)}, 2),
                         columns, engine);
}

Value packed_matmul(Value a, const ScaledCodes& b, const Target& target) {
  const Engine& engine = *engines_for(target, a.dtype(), a.dtype()).front();
  const std::int64_t width = engine.panel_columns(target);
  const Sym& groups = b.scales.size(0);
  const Sym& columns = b.scales.size(1);
  const Value codes = reshape(b.codes, {groups, b.bits, 32 / b.bits, columns});
  const Value shifts = cast(iota(a.graph(), {32 / b.bits, 1}, 0), DType::i32) * like(codes, b.bits);
  const Value fields =
      elementwise(Op::shift_left, {codes & like(codes, (std::int64_t{1} << b.bits) - 1), shifts});
  const auto as_row = [&](Value it) {
    return reshape(unary(Op::bits_of, it), {groups, 1, columns});
  };
  const Value words =
      concat({reduce(Op::bit_or, fields, {2}, false), as_row(b.scales), as_row(b.offsets)}, 1);
  const Value panels = into_panels(reshape(words, {-1, columns}), width, 1);
  return multiply_panels(a, reshape(panels, {panels.size(0), groups, -1}), columns, engine,
                         {{"code_bits", Sym(b.bits)}});
}

}  // namespace tilestitch::ops
