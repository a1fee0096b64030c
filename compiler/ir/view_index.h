#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// The index in `to` of the element that has `index` in `from`, both counted in row-major order.
Shape reshape_index(const Shape& index, const Shape& from, const Shape& to);

/// Where in its operand a view finds the element at `index`.
Shape operand_index(const Node& view, const Shape& index);

/// Follows views and casts from `view` down to `base`, which lies in memory with `strides`.
Sym offset_in(Value base, const Shape& strides, Value view, Shape index);

/// The strides of windows that slide over the last axes of a tensor of this shape. They are for a
/// view of [leading axes..., window..., places...].
Shape window_strides(const Shape& shape, const Shape& steps, const Shape& dilation);

/// Whether the node is such a view. It then notes its `steps` and its `dilation`.
bool is_windows(const Node& node);

/// Its elements, at the sizes that its graph was traced with.
std::int64_t typical_elements(Value value);

/// Whether a view reads elements more than once, as overlapping windows do.
inline bool outgrows_operand(Value view) {
  return typical_elements(view) > typical_elements(view.node->operands[0]);
}

inline Value under_broadcast(Value value) {
  return value.op() == Op::broadcast ? value.node->operands[0] : value;
}

/// Whether a chain of views provably has more elements than the value under it.
bool is_broadcast(Value value);

/// If a product's panels are a slice of several products' joined panels, those. Otherwise its own.
Value all_panels_of(Value panels);

/// Whether it casts a 16-bit float or an i8 to f32, which a kernel can do as it reads.
bool widens(Value value);

/// A batch of matrices as plain strides into memory.
struct MatrixLayout {
  Sym offset;
  Sym row_stride;
  Sym column_stride;
};

/// By offset_in(). It gives nothing if rows or columns are not evenly spaced there.
std::optional<MatrixLayout> matrix_layout(Value matrices, const Shape& batch_index, Value base,
                                          const Shape& strides);

/// The same for any matrix of the batch, where `base` lies as an input does, or else row-major.
std::optional<MatrixLayout> matrix_layout(Value matrices, Value base);

/// A batch of matrices whose rows are each some contiguous runs, as a convolution's windows are.
struct WindowsLayout {
  Sym run;  ///< An index variable that counts the runs of a row.
  Sym run_length;
  /// These add up to where a run starts. Only the first depends on the row and the batch.
  Sym row_offset;
  Sym run_offset;
  /// Whether a row takes its elements from the runs in turn, and not run after run.
  bool is_interleaved = false;
};

/// Like matrix_layout(). `index` has the batch and then the row.
std::optional<WindowsLayout> windows_layout(Value matrices, const Shape& index, Value base,
                                            const Shape& strides);

/// A batch of matrices in which an element's offset is that of its row plus that of its column.
struct SeparableLayout {
  Sym row;  ///< These two are index variables.
  Sym column;
  Sym row_offset;  ///< Only this depends on the batch.
  Sym column_offset;
};

std::optional<SeparableLayout> separable_layout(Value matrices, const Shape& batch_index,
                                                Value base, const Shape& strides);

}  // namespace tilestitch::ir
