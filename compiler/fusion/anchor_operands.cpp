// The roots that give products and attention operands which they can read.

#include <algorithm>

#include "compiler/fusion/roots.h"
#include "compiler/ir/score_rules.h"
#include "compiler/ir/view_index.h"

namespace tilestitch::fusion {
namespace {

using ir::Family;
using ir::Node;
using ir::Op;
using ir::Value;

/// Whether a product should read its left operand as an image's windows, with no im2col copy. It
/// then steps between the windows' contiguous runs once for each panel of columns, so a copy is
/// cheaper if the runs are short and the columns many.
bool reads_windows(const Node& product, const Shape& batch, Value base, const Shape& strides,
                   bool may_interleave) {
  constexpr std::int64_t kColumnsForEachElement = 16;
  const Value left = product.operands[0];
  const Shape rows = concatenated(batch, {Sym::index("row", left.size(-2))});
  const auto layout = windows_layout(left, rows, base, strides);
  return layout && (may_interleave || !layout->is_interleaved) &&
         provably_at_most(product.value().size(-1), layout->run_length * kColumnsForEachElement);
}

/// Whether a product's kernel should gather the panels of its right operand, in place of an im2col
/// copy.
bool gathers_panels(const Node& product, const Shape& batch, Value base, const Shape& strides) {
  if (product.op != Op::matmul) return false;
  Value view = product.operands[1];
  while (view != base && view.op() != Op::strided) view = view.node->operands[0];
  return view != base && outgrows_operand(view) &&
         separable_layout(product.operands[1], batch, base, strides);
}

/// Whether it multiplies f32 or f64 one term at a time, so that its operands may lie anywhere.
bool has_plain_terms(const Node& product) {
  const auto is_plain = [](Value it) { return is_float(it.dtype()) && !is_half(it.dtype()); };
  return product.op == Op::matmul && product.product_format().parts == 1 &&
         std::ranges::all_of(product.operands, is_plain);
}

}  // namespace

/// An anchor reads its operands from memory, through views only if they come down to strides, or
/// to windows.
void Roots::expose_matrices(const Node& anchor) {
  for (const Value& operand : anchor.operands) {
    Value base = operand;
    while (!contains(base) && base.node->family() == Family::view) base = base.node->operands[0];
    if (is_ruled(anchor.op) && &operand - anchor.operands.data() >= matrices_of_ruled(anchor)) {
      is_root_[base.id()] = true;  // The rule reads through any views.
      continue;
    }
    if (anchor.has_panels() && &operand == &anchor.operands[1]) {
      const Value all = all_panels_of(operand);
      is_root_[(strides_of(all) == contiguous_strides(all.shape()) ? all : operand).id()] = true;
      continue;
    }
    const Shape batch = index_variables("b", batch_of(operand));
    const bool is_strided = matrix_layout(operand, batch, base, strides_of(base)).has_value();
    const bool is_left = (anchor.op == Op::matmul || anchor.op == Op::packed_matmul) &&
                         &operand == anchor.operands.data();
    const bool may_interleave = policy_.gathers_operands && has_plain_terms(anchor);
    const bool is_readable =
        is_strided ||
        (is_left ? reads_windows(anchor, batch, base, strides_of(base), may_interleave)
                 : gathers_panels(anchor, batch, base, strides_of(base)));
    is_root_[(is_readable ? base : operand).id()] = true;
  }
}

}  // namespace tilestitch::fusion
