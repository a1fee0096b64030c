#include "base/shape.h"

#include <algorithm>

#include "base/check.h"

namespace tilestitch {

Sym element_count(const Shape& shape) {
  Sym count = 1;
  for (const Sym& size : shape) count *= size;
  return count;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Shape dense_strides(const Shape& shape, const Axes& order) {
  const Shape ordered = contiguous_strides(take(shape, order));
  Shape strides(shape.size());
  for (std::size_t i = 0; i < order.size(); ++i) strides[order[i]] = ordered[i];
  return strides;
}

Sym span_of(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return 0;
  Sym span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
  return span;
}

Sym offset_at(const Shape& index, const Shape& strides) {
  ensure(index.size() == strides.size(), "an index and its strides differ in rank");
  Sym offset;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return recombine(offset);
}

Sym flatten_index(const Shape& index, const Shape& shape) {
  return offset_at(index, contiguous_strides(shape));
}

Shape unflatten_index(const Sym& position, const Shape& shape) {
  Shape index(shape.size(), 0);
  // The outermost digit needs no remainder.
  const auto outermost =
      std::ranges::find_if(shape, [](const Sym& size) { return size != 1; }) - shape.begin();
  Sym rest = position;
  for (auto axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    index[axis] = axis == outermost ? rest : mod(rest, shape[axis]);
    rest = floor_div(rest, shape[axis]);
  }
  return index;
}

Shape index_variables(const std::string& prefix, const Shape& shape) {
  Shape index;
  for (const Sym& size : shape) {
    index.push_back(size == 1 ? 0 : Sym::index(prefix + std::to_string(index.size()), size));
  }
  return index;
}

Shape take(const Shape& shape, const Axes& axes) {
  Shape taken;
  for (const std::int64_t axis : axes) taken.push_back(shape.at(axis));
  return taken;
}

Shape concatenated(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Axes all_axes(std::int64_t rank, const Axes& left_out) {
  Axes axes;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (std::ranges::find(left_out, axis) == left_out.end()) axes.push_back(axis);
  }
  return axes;
}

std::vector<std::int64_t> evaluate(const Shape& shape, const Bindings& bindings) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Sym& size : shape) sizes.push_back(size.evaluate(bindings));
  return sizes;
}

Shape substitute(Shape shape, const Sym::Replacements& replacements) {
  for (Sym& size : shape) size = size.substitute(replacements);
  return shape;
}

Shape to_shape(const std::vector<std::int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

std::string to_string(const Shape& shape) { return bracketed(shape); }

}  // namespace tilestitch
