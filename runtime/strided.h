#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tilestitch/tensor.h"

namespace tilestitch {

/// Calls `visit` with every index of `shape`, in row-major order.
void for_each_index(const Sizes& shape, const std::function<void(const Sizes&)>& visit);

std::int64_t offset_of(const Sizes& index, const Sizes& strides);

/// New memory with the given strides, not initialised.
Tensor allocate_strided(DType dtype, Sizes shape, Sizes strides);

/// Whether `strides` address the tensor's elements just as its own do.
bool has_strides(const Tensor& tensor, const Sizes& strides);

/// Whether the memory from one's lowest element to its highest meets that of the other.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Both have the same shape and dtype.
void copy_elements(const Tensor& from, const Tensor& to);

/// "f32[2, 3]"
std::string describe(const Tensor& tensor);

}  // namespace tilestitch
