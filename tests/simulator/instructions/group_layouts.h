// Where the elements of wgmma's operands lie, by the PTX ISA. It is for 16-bit floats.
#pragma once

#include <array>

#include "device/numbers.h"

namespace simulator::group_layouts {

struct Place {
  int row;
  int column;
};

/// Register `i` of the accumulator of one of a warp group's 128 threads.
constexpr Place in_d(int thread, int i) {
  return {16 * (thread / 32) + thread % 32 / 4 + 8 * (i >> 1 & 1),
          8 * (i >> 2) + 2 * (thread % 4) + (i & 1)};
}

/// Element `i` of the eight of A that it may hold, two to a register.
constexpr Place in_a(int thread, int i) { return in_d(thread, i); }

/// A swizzle permutes the 16-byte chunks within its span, by which 128 bytes they are in.
constexpr u32 swizzled(u32 address, u32 span) {
  return address ^ (address >> 7 & (span / 16 - 1)) << 4;
}

/// The bytes after which a swizzle's pattern repeats.
constexpr u32 period_of(u32 span) { return 8 * span; }

struct Descriptor {
  explicit constexpr Descriptor(u64 bits)
      : start(bytes_in(bits)),
        leading(bytes_in(bits >> 16)),
        stride(bytes_in(bits >> 32)),
        span(std::array<u32, 4>{16, 128, 64, 32}[bits >> 62]),
        others(bits & 0x3FFF'C000'C000'C000) {}

  /// The address of the element at that depth of a row of A or a column of B. If the operand is
  /// transposed, it is MN-major.
  constexpr u32 address_of(u32 outer, u32 depth, bool is_transposed) const {
    const bool is_swizzled = span > 16;
    const u32 line = span / 2;  // In elements.
    const u32 offset = is_transposed
                           ? 2 * (outer % line) + outer / line * (is_swizzled ? leading : stride) +
                                 depth % 8 * span + depth / 8 * (is_swizzled ? stride : leading)
                           : outer % 8 * span + outer / 8 * stride + 2 * (depth % 8) +
                                 depth / 8 * (is_swizzled ? 16 : leading);
    return swizzled(start + offset, span);
  }

  u32 start;
  u32 leading;
  u32 stride;
  u32 span;    ///< Of the swizzle, or 16 if there is none.
  u64 others;  ///< The base offset, and the bits that mean nothing.

 private:
  static constexpr u32 bytes_in(u64 field) { return u32(field & 0x3FFF) << 4; }
};

}  // namespace simulator::group_layouts
