#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tilestitch/dtype.h"

namespace tilestitch::onnx {

/// One of the types that an ONNX tensor's elements may have.
struct ElementType {
  std::string_view name;
  int bits = 0;
  /// What holds its values in a graph. Without one, we cannot run a file that has the type.
  std::optional<DType> held_as{};
  bool is_signed = true;

  /// Whether it is an integer that only a wider dtype can hold. Arithmetic would not wrap as it
  /// should, so such tensors serve only as quantised codes.
  bool is_narrow() const { return held_as && 8 * size_of(*held_as) != static_cast<unsigned>(bits); }
  /// Throws UserError unless the type is one of our dtypes.
  DType dtype() const;
};

/// By its number in ONNX's `TensorProto.DataType`.
const ElementType& element_type(std::int64_t number);
const ElementType& element_type_of(DType dtype);

}  // namespace tilestitch::onnx
