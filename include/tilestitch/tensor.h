#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tilestitch/device.h"
#include "tilestitch/dtype.h"
#include "tilestitch/sizes.h"

namespace tilestitch {
/// @addtogroup tensors
/// @{

/// A strided array, on the host or on a GPU. Copies of a Tensor share its elements.
class Tensor {
 public:
  /// A placeholder without memory.
  Tensor() = default;

  /// New row-major memory, not initialised.
  static Tensor empty(Sizes shape, DType dtype = DType::f32, Device device = {});

  /// A copy of `values`, which are in row-major order.
  template <class T = float>
  static Tensor from(Sizes shape, const std::vector<T>& values) {
    Tensor tensor = empty(std::move(shape), dtype_of<T>());
    tensor.expect_count(values.size());
    std::copy(values.begin(), values.end(), tensor.data<T>());
    return tensor;
  }

  /// The caller's memory, not copied. Empty `strides` mean row-major. The memory must outlive the
  /// tensor, which keeps `owner` alive for that purpose.
  static Tensor borrow(void* data, DType dtype, Sizes shape, Sizes strides = {},
                       std::shared_ptr<void> owner = nullptr, Device device = {});

  /// The type of its elements.
  DType dtype() const { return dtype_; }
  /// The device that holds its elements.
  Device device() const { return device_; }
  /// The size of each axis.
  const Sizes& shape() const { return details().shape; }
  /// The stride of each axis, in elements.
  const Sizes& strides() const { return details().strides; }
  /// The number of elements.
  std::int64_t numel() const;
  /// What keeps its memory alive. It is null for memory that was borrowed without an owner.
  const std::shared_ptr<void>& owner() const { return details().owner; }

  /// The address of the first element.
  void* raw_data() const { return data_; }

  /// The address of the first element. Throws UserError if T is not the tensor's type, or if the
  /// tensor is on a GPU.
  template <class T = float>
  T* data() const {
    expect_readable(dtype_of<T>());
    return static_cast<T*>(data_);
  }

  /// The elements in row-major order. Throws UserError if T is not the tensor's type.
  template <class T = float>
  std::vector<T> to_vector() const {
    const Tensor packed = to({}).clone();
    return std::vector<T>(packed.data<T>(), packed.data<T>() + packed.numel());
  }

  /// A row-major copy in new memory.
  Tensor clone() const;
  /// This tensor if it is on the device, and otherwise a row-major copy there.
  Tensor to(Device device) const;

 private:
  /// Shared, so that copying a Tensor allocates nothing.
  struct Details {
    std::shared_ptr<void> owner;
    Sizes shape;
    Sizes strides;
  };

  const Details& details() const { return details_ ? *details_ : no_details(); }
  static const Details& no_details();
  void expect_readable(DType dtype) const;
  void expect_count(std::size_t count) const;

  std::shared_ptr<const Details> details_;
  void* data_ = nullptr;
  Device device_;
  DType dtype_ = DType::f32;
};

/// @}
}  // namespace tilestitch
