#include "formats/dlpack.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/check.h"
#include "base/limits.h"

namespace tilestitch::formats {
namespace {

/// Headers before DLPack 0.8 have no kDLBool.
constexpr std::uint8_t kBoolCode = 6;

struct DlpackType {
  DType dtype;
  std::uint8_t code;
  std::uint8_t bits;
};

constexpr DlpackType kDlpackTypes[]{{DType::boolean, kBoolCode, 8}, {DType::u8, kDLUInt, 8},
                                    {DType::i8, kDLInt, 8},         {DType::i16, kDLInt, 16},
                                    {DType::i32, kDLInt, 32},       {DType::i64, kDLInt, 64},
                                    {DType::f16, kDLFloat, 16},     {DType::bf16, kDLBfloat, 16},
                                    {DType::f32, kDLFloat, 32},     {DType::f64, kDLFloat, 64}};

std::string dlpack_name(DLDataType dtype) {
  constexpr std::array kFamilies{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  // The later codes are for floats of 8 bits or fewer.
  return fmt::format("{}{}{}", dtype.code < kFamilies.size() ? kFamilies.at(dtype.code) : "float",
                     dtype.bits, dtype.lanes == 1 ? "" : fmt::format(" in {} lanes", dtype.lanes));
}

/// Keeps the arithmetic on sizes and addresses from overflowing, so it counts in floats.
void expect_addressable(const Sizes& shape, const Sizes& strides, std::string_view role) {
  double count = 1;
  double span = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) fail("{} has a negative size in its shape {}", role, bracketed(shape));
    const auto size = static_cast<double>(std::max<std::int64_t>(shape[axis], 1));
    count *= size;
    if (!strides.empty()) span += (size - 1) * std::fabs(static_cast<double>(strides[axis]));
  }
  if (std::max(count, span) > static_cast<double>(limits::kElements.most)) {
    fail("{} has the shape {}{}: {}", role, bracketed(shape),
         strides.empty() ? "" : " and the strides " + bracketed(strides),
         limits::kElements.refusal());
  }
}

}  // namespace

DLDataType dlpack_dtype(DType dtype) {
  const auto* found = std::ranges::find(kDlpackTypes, dtype, &DlpackType::dtype);
  ensure(found != std::end(kDlpackTypes), "a dtype has no row in the table");
  return {found->code, found->bits, 1};
}

DType dtype_from(DLDataType dtype, std::string_view role) {
  for (const DlpackType& it : kDlpackTypes) {
    if (it.code == dtype.code && it.bits == dtype.bits && dtype.lanes == 1) return it.dtype;
  }
  const auto name = [](const DlpackType& it) {
    return it.dtype == DType::boolean ? "bool" : dlpack_name({it.code, it.bits, 1});
  };
  fail("{} is {}, which is not supported; cast it to one of: {}", role, dlpack_name(dtype),
       join(kDlpackTypes, ", ", name));
}

DLDevice dlpack_device(Device device) {
  return device.is_cuda() ? DLDevice{kDLCUDA, device.index()} : DLDevice{kDLCPU, 0};
}

Device device_from(int type, int index, std::string_view role) {
  if (type == kDLCUDA) return Device::cuda(index);
  if (type != kDLCPU && type != kDLCUDAHost) {
    fail(
        "{} is neither on the host nor on a CUDA GPU, as its device type is {}; move it to one of "
        "those",
        role, type);
  }
  return {};
}

DLTensor dlpack_view(const Tensor& tensor) {
  return {.data = tensor.raw_data(),
          .device = dlpack_device(tensor.device()),
          .ndim = static_cast<int>(tensor.shape().size()),
          .dtype = dlpack_dtype(tensor.dtype()),
          .shape = const_cast<std::int64_t*>(tensor.shape().data()),
          .strides = const_cast<std::int64_t*>(tensor.strides().data()),
          .byte_offset = 0};
}

Tensor borrow_dlpack(const DLTensor& array, std::string_view role) {
  const Device device = device_from(array.device.device_type, array.device.device_id, role);
  const DType dtype = dtype_from(array.dtype, role);
  if (array.ndim < 0 || array.ndim > limits::kRank.most)
    fail("{} has {} axes, but must have from 0 to {}", role, array.ndim, limits::kRank.most);
  if (array.ndim > 0 && array.shape == nullptr)
    fail("{} has {} axes, but its shape is null", role, array.ndim);
  Sizes shape(array.shape, array.shape + array.ndim);
  Sizes strides(array.strides, array.strides == nullptr ? nullptr : array.strides + array.ndim);
  expect_addressable(shape, strides, role);

  char* first = nullptr;
  if (std::ranges::count(shape, 0) == 0) {
    if (array.data == nullptr) fail("{} has elements, but its data is null", role);
    first = static_cast<char*>(array.data) + array.byte_offset;
    if (reinterpret_cast<std::uintptr_t>(first) % size_of(dtype) != 0)
      fail("{} is not aligned to the {} bytes of its elements", role, size_of(dtype));
  }
  return Tensor::borrow(first, dtype, std::move(shape), std::move(strides), nullptr, device);
}

}  // namespace tilestitch::formats
