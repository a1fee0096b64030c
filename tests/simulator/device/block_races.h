// Finds blocks of one launch that touch the same global memory, with nothing to order them.
#pragma once

#include <vector>

#include "device/violation.h"

namespace simulator {

/// A write that leaves the bytes as they were is a `rewrite`, and harms nobody.
enum class Access : u8 { read, write, rewrite, atomic };

/// Blocks are numbered across launches, so that marks of earlier launches need no erasing.
struct BlockOrder {
  u32 first = 0;
  u32 current = 0;
  bool has_used_atomic = false;  ///< The current block, which may so have learnt of others.
  std::vector<bool> has_fenced;  ///< By block, from the first.
};

/// Who last touched each part of an allocation, and how.
class BlockHistory {
 public:
  void note(size_t allocation_size, size_t offset, size_t size, Access access,
            const BlockOrder& order);

 private:
  void fit(size_t allocation_size, int grain_shift);

  std::vector<u32> marks_;
  int grain_shift_ = 4;  ///< A mark covers as many bytes as the narrowest access so far.
};

}  // namespace simulator
