#include "formats/stored_tensor.h"

#include <bit>
#include <cstring>

#include "base/number.h"
#include "base/shape.h"
#include "runtime/strided.h"

namespace tilestitch::formats {

static_assert(std::endian::native == std::endian::little, "files hold little-endian numbers");

std::optional<std::int64_t> bytes_for(const Sizes& shape, DType dtype) {
  std::int64_t bytes = bytes_of(dtype);
  for (const std::int64_t size : shape) {
    // An empty tensor still has strides, which must not overflow either.
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      return std::nullopt;
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

Tensor tensor_over(const Bytes& bytes, DType dtype, const Sizes& shape) {
  if (reinterpret_cast<std::uintptr_t>(bytes.view.data()) % size_of(dtype) == 0) {
    return Tensor::borrow(const_cast<char*>(bytes.view.data()), dtype, shape, {}, bytes.owner);
  }
  Tensor copy = Tensor::empty(shape, dtype);
  std::memcpy(copy.raw_data(), bytes.view.data(), bytes.view.size());
  return copy;
}

Bytes bytes_of_elements(const Tensor& tensor) {
  const Tensor dense = (is_row_major(tensor) ? tensor : tensor.clone()).to({});
  return {{static_cast<const char*>(dense.raw_data()), dense.numel() * size_of(dense.dtype())},
          dense.owner()};
}

}  // namespace tilestitch::formats
