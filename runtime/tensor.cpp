#include "tilestitch/tensor.h"

#include <functional>
#include <numeric>

#include "base/check.h"
#include "base/shape.h"
#include "runtime/backend.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

void check_sizes(const Sizes& shape) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail("Tensor: the shape {} has a negative size", bracketed(shape));
  }
}

Sizes row_major(const Sizes& shape) { return evaluate(contiguous_strides(to_shape(shape)), {}); }

}  // namespace

Tensor Tensor::empty(Sizes shape, DType dtype, Device device) {
  check_sizes(shape);
  Sizes strides = row_major(shape);
  return allocate_strided(dtype, std::move(shape), std::move(strides), device);
}

Tensor Tensor::borrow(void* data, DType dtype, Sizes shape, Sizes strides,
                      std::shared_ptr<void> owner, Device device) {
  check_sizes(shape);
  if (strides.empty()) strides = row_major(shape);
  if (strides.size() != shape.size()) {
    fail("Tensor: the strides {} do not fit the shape {}", bracketed(strides), bracketed(shape));
  }
  Tensor tensor;
  tensor.details_ = std::make_shared<const Details>(
      Details{std::move(owner), std::move(shape), std::move(strides)});
  tensor.data_ = data;
  tensor.device_ = device;
  tensor.dtype_ = dtype;
  return tensor;
}

const Tensor::Details& Tensor::no_details() {
  static const Details none;
  return none;
}

std::int64_t Tensor::numel() const {
  if (data_ == nullptr && shape().empty()) return 0;
  return std::accumulate(shape().begin(), shape().end(), std::int64_t{1}, std::multiplies{});
}

Tensor Tensor::clone() const {
  if (data_ == nullptr) return *this;
  Tensor copy = empty(shape(), dtype_, device_);
  copy_elements(*this, copy);
  return copy;
}

Tensor Tensor::to(Device device) const {
  if (device == device_ || (data_ == nullptr && shape().empty())) return *this;
  Tensor copy = empty(shape(), dtype_, device);
  copy_elements(*this, copy);
  return copy;
}

void Tensor::expect_readable(DType dtype) const {
  if (!is_host(device_)) fail("Tensor: the host cannot read {} on {}", describe(*this), device_);
  if (dtype != dtype_) fail("Tensor: cannot read {} as {}", describe(*this), dtype);
}

void Tensor::expect_count(std::size_t count) const {
  if (std::cmp_not_equal(count, numel())) {
    fail("Tensor: {} needs {} values, but got {}", describe(*this), numel(), count);
  }
}

}  // namespace tilestitch
