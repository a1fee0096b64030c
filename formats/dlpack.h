#pragma once

#include <dlpack/dlpack.h>

#include <string_view>

#include "tilestitch/tensor.h"

// How DLPack describes tensors. `role` names the tensor in a refusal.
namespace tilestitch::formats {

DLDataType dlpack_dtype(DType dtype);
DType dtype_from(DLDataType dtype, std::string_view role);

DLDevice dlpack_device(Device device);
Device device_from(int type, int index, std::string_view role);

/// It points into `tensor`, and holds for as long as any copy of that does.
DLTensor dlpack_view(const Tensor& tensor);
/// Borrows the memory. Throws UserError if no tensor could have this description.
Tensor borrow_dlpack(const DLTensor& array, std::string_view role);

}  // namespace tilestitch::formats
