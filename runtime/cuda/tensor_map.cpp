#include "runtime/cuda/tensor_map.h"

#include <limits>

#include "base/check.h"
#include "runtime/cuda/driver.h"

namespace tilestitch::cuda {
namespace {

using Map = TensorMap<std::int64_t>;

driver::Function<EncodedMap*, int, std::uint32_t, void*, const std::uint64_t*, const std::uint64_t*,
                 const std::uint32_t*, const std::uint32_t*, int, int, int, int>
    encode_tiled{"cuTensorMapEncodeTiled"};

/// Drivers up to 13.1 may set a bit that does not suit a small tensor. CUTLASS clears it too.
void mend_if_small(EncodedMap& encoded, std::uint64_t bytes) {
  constexpr std::uint64_t kSmallBytes = 128 << 10;
  static const bool is_affected = [] {
    constexpr int kLastAffected = 13010;
    int version = 0;
    driver::version(&version);
    return version <= kLastAffected;
  }();
  if (is_affected && bytes < kSmallBytes) encoded.words[1] &= ~(std::uint64_t{1} << 21);
}

}  // namespace

EncodedMap encode(const Map& map, void* buffer) {
  constexpr int kUint16 = 1;
  constexpr int kNotInterleaved = 0;
  constexpr int kSwizzleOf128Bytes = 3;
  constexpr int kFetches128Bytes = 2;
  constexpr int kFillsWithZeros = 0;
  constexpr std::int64_t kElementBytes = 2;

  EncodedMap encoded;
  std::array<std::uint64_t, Map::kAxes> extents{};
  std::array<std::uint64_t, Map::kAxes> strides{};
  std::uint64_t span = kElementBytes;
  for (std::size_t i = 0; i < Map::kAxes; ++i) {
    const auto [extent, stride] = i < map.axes.size() ? map.axes[i] : Map::Axis{1, 0};
    if (extent <= 0) return encoded;  // The driver would refuse it, and no kernel reads it.
    if (extent > std::numeric_limits<std::int32_t>::max())
      fail("an operand has an axis of {} elements, which is too long for sm_90a", extent);
    extents[i] = extent;
    strides[i] = i < map.axes.size() ? stride * kElementBytes : strides[i - 1] * extents[i - 1];
    span += (extents[i] - 1) * strides[i];
  }
  const std::array<std::uint32_t, Map::kAxes> box{
      Map::kBoxWidth, static_cast<std::uint32_t>(map.box_lines), 1, 1, 1};
  constexpr std::array<std::uint32_t, Map::kAxes> kEveryElement{1, 1, 1, 1, 1};
  encode_tiled(&encoded, kUint16, Map::kAxes,
               static_cast<char*>(buffer) + map.offset * kElementBytes, extents.data(), &strides[1],
               box.data(), kEveryElement.data(), kNotInterleaved, kSwizzleOf128Bytes,
               kFetches128Bytes, kFillsWithZeros);
  mend_if_small(encoded, span);
  return encoded;
}

}  // namespace tilestitch::cuda
