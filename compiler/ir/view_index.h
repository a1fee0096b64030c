#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// The index in `to` of the element that has `index` in `from`, both counted in row-major order.
Shape reshape_index(const Shape& index, const Shape& from, const Shape& to);

/// Where in its operand a view finds the element at `index`.
Shape operand_index(const Node& view, const Shape& index);

/// Whether it casts a 16-bit float to f32, which a kernel can do as it reads.
bool widens(Value value);

/// A batch of matrices as plain strides into memory.
struct MatrixLayout {
  Sym offset;
  Sym row_stride;
  Sym column_stride;
};

/// Follows views and casts from `matrices` down to `base`, which lies in memory with `strides`.
/// Gives nothing if rows or columns are not evenly spaced there.
std::optional<MatrixLayout> matrix_layout(Value matrices, const Shape& batch_index, Value base,
                                          const Shape& strides);

}  // namespace tilestitch::ir
