#include "compiler/ops/scaled_codes.h"

#include <ranges>

#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

using ir::nibbles::kGroup;

/// A matrix with the same number all through each group, as one number for each.
std::optional<Value> for_each_group(Value matrix) {
  const Value base = base_of(matrix);
  const Sym groups = floor_div(matrix.size(0), kGroup);
  const Sym member = Sym::index("member", kGroup);
  const Shape index{Sym::index("group", groups) * kGroup + member,
                    Sym::index("column", matrix.size(1))};
  if (recombine(ir::offset_in(base, contiguous_strides(base.shape()), matrix, index))
          .depends_on(member))
    return std::nullopt;
  return cast(slice(matrix, 0, 0, groups, kGroup), DType::f64);
}

bool is_nibble(Value value) {
  value = base_of(value);
  if (value.op() != Op::bit_and) return false;
  const auto mask = as_literal(value.node->operands[1]);
  return mask == Number(std::int64_t{15}) || mask == Number(std::int64_t{3});
}

/// Whether no integer wraps in it, or is cut short.
bool keeps_numbers(Value value) {
  const DType from = value.node->operands[0].dtype();
  return is_float(value.dtype()) ||
         (!is_float(from) &&
          bytes_of(value.dtype()) >= std::max(bytes_of(from), bytes_of(DType::i32)));
}

}  // namespace

std::optional<ScaledCodes> as_scaled_codes(Value weights, bool may_round_otherwise) {
  if (weights.rank() != 2 || weights.size(0) == 0 || mod(weights.size(0), kGroup) != 0)
    return std::nullopt;
  std::vector<Value> views;                 // The innermost is first.
  std::vector<std::pair<Op, Value>> steps;  // The outermost is first.
  Value value = weights;
  for (; !is_byte(value.dtype()) && !is_nibble(value); value = value.node->operands[0]) {
    const Op op = value.op();
    if (value.node->family() == ir::Family::view) {
      views.insert(views.begin(), value);
      continue;
    }
    if (op != Op::cast && op != Op::add && op != Op::sub && op != Op::mul) return std::nullopt;
    const bool rounds = is_half(value.dtype()) && !is_byte(value.node->operands[0].dtype());
    if (!keeps_numbers(value) || (rounds && !may_round_otherwise)) return std::nullopt;
    if (op == Op::cast) continue;
    const auto parameter = for_each_group(seen_through(views, value.node->operands[1]));
    if (!parameter) return std::nullopt;
    steps.emplace_back(op, *parameter);
  }

  const std::int64_t bits = is_nibble(value) ? 4 : 8;
  const std::int64_t middle =
      value.dtype() == DType::i8 && bits == 8 ? 0 : std::int64_t{1} << (bits - 1);
  const Shape shape{floor_div(weights.size(0), kGroup), weights.size(1)};
  Value scales = expand(literal(weights.graph(), 1.0, DType::f64), shape);
  Value offsets = scales * static_cast<double>(middle);
  for (const auto& [op, parameter] : steps | std::views::reverse) {
    if (op == Op::mul) scales = scales * parameter;
    offsets = elementwise(op, {offsets, parameter});
  }
  const Value codes = cast(seen_through(views, value), DType::i32);
  return ScaledCodes{codes - like(codes, middle), bits, cast(scales, DType::f32),
                     cast(offsets, DType::f32)};
}

}  // namespace tilestitch::ops
