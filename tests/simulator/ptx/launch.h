#pragma once

#include "ptx/program.h"

namespace simulator {

struct Extent {
  u32 x, y, z;

  u64 count() const { return u64{x} * y * z; }
  /// The coordinates of the element that has this number.
  Extent at(u64 number) const {
    return {u32(number % x), u32(number / x % y), u32(number / x / y)};
  }
};

struct Launch {
  Extent grid;
  Extent block;
  u32 dynamic_shared_bytes;
  std::vector<std::byte> arguments;
  u32 registers = 0;  ///< Of each thread, if a cubin has said so.
};

/// Runs all blocks, one at a time in a seeded order. Returns the simulated nanoseconds.
double run_kernel(const Program& program, const Kernel& kernel, const Launch& launch,
                  const Gpu& gpu);

}  // namespace simulator
