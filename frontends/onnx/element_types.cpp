#include "frontends/onnx/element_types.h"

#include <algorithm>
#include <array>

#include "base/check.h"

namespace tilestitch::onnx {
namespace {

using enum DType;

/// In the order of their numbers.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"undefined"},
    {"float", 32, f32},
    {"uint8", 8, u8, false},
    {"int8", 8, i8},
    {"uint16", 16, i32, false},
    {"int16", 16, i16},
    {"int32", 32, i32},
    {"int64", 64, i64},
    {"string"},
    {"bool", 8, boolean, false},
    {"float16", 16, f16},
    {"double", 64, f64},
    {"uint32", 32, i64, false},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", 16, bf16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4", 4, u8, false},
    {"int4", 4, i32},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", 2, u8, false},
    {"int2", 2, i32},
});

}  // namespace

DType ElementType::dtype() const {
  if (!held_as || is_narrow()) fail("the type {} is not supported here", name);
  return *held_as;
}

const ElementType& element_type(std::int64_t number) {
  static constexpr ElementType kUnknown{"that a newer ONNX has added"};
  return number >= 0 && number < std::ssize(kElementTypes) ? kElementTypes[number] : kUnknown;
}

const ElementType& element_type_of(DType dtype) {
  return *std::ranges::find_if(
      kElementTypes, [&](const ElementType& it) { return it.held_as == dtype && !it.is_narrow(); });
}

}  // namespace tilestitch::onnx
