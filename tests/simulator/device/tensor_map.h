// What cuTensorMapEncodeTiled leaves in a CUtensorMap here. The real form is not documented.
#pragma once

#include <array>

#include "device/violation.h"

namespace simulator {

struct TensorMap {
  static constexpr u64 kMagic = 0x7E45'0247'A9E4'C0DE;
  static constexpr u32 kMostAxes = 5;

  u64 magic = kMagic;
  u64 unused = 0;  ///< Programs clear a bit of this word, to work around some real drivers.
  u64 address = 0;
  std::array<u64, kMostAxes> extents = {};
  std::array<u64, kMostAxes> strides = {};  ///< In bytes. The first is an element's size.
  std::array<u16, kMostAxes> box = {};
  u16 rank = 0;
  u16 swizzle_bytes = 0;  ///< 16 if there is none.
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

}  // namespace simulator
