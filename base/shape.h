#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sym.h"

namespace tilestitch {

/// Sizes, strides or an index: one expression for each axis. Strides count elements.
using Shape = std::vector<Sym>;
using Axes = std::vector<std::int64_t>;

Sym element_count(const Shape& shape);
Shape contiguous_strides(const Shape& shape);
/// The strides of elements that lie side by side, with the axes in `order` from the outermost.
Shape dense_strides(const Shape& shape, const Axes& order);
/// The elements from the first to the last that these strides reach.
Sym span_of(const Shape& shape, const Shape& strides);

/// The sum of index times stride.
Sym offset_at(const Shape& index, const Shape& strides);
/// An index's position in row-major order, and back.
Sym flatten_index(const Shape& index, const Shape& shape);
Shape unflatten_index(const Sym& position, const Shape& shape);
/// A variable for each axis, named prefix0, prefix1, ...; an axis of size 1 gets the constant 0.
Shape index_variables(const std::string& prefix, const Shape& shape);

/// The entries at `axes`, in that order.
Shape take(const Shape& shape, const Axes& axes);
Shape concatenated(Shape front, const Shape& back);
/// 0, 1, ... rank - 1, less those in `left_out`.
Axes all_axes(std::int64_t rank, const Axes& left_out = {});

std::vector<std::int64_t> evaluate(const Shape& shape, const Bindings& bindings);
Shape substitute(Shape shape, const Sym::Replacements& replacements);
Shape to_shape(const std::vector<std::int64_t>& sizes);

/// "[batch, 768]"
std::string to_string(const Shape& shape);

}  // namespace tilestitch
