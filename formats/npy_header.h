#pragma once

#include <string>
#include <string_view>

#include "tilestitch/dtype.h"
#include "tilestitch/sizes.h"

// The Python dict that describes the array in a .npy file.
namespace tilestitch::formats {

struct NpyHeader {
  DType dtype = DType::f32;
  bool is_big_endian = false;
  bool is_column_major = false;
  Sizes shape;
};

/// Throws UserError with the cause.
NpyHeader parse_npy_header(std::string_view text);

/// For a row-major array. NumPy has no bf16.
std::string print_npy_header(DType dtype, const Sizes& shape);

}  // namespace tilestitch::formats
