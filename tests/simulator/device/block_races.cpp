#include "device/block_races.h"

#include <array>

namespace simulator {
namespace {

/// The low two bits of a mark. The rest is the block.
enum Use : u8 { kRead, kReadByMany, kWritten, kUpdated };

constexpr std::array kUseOf = {kRead, kWritten, kWritten, kUpdated};

u32 next_mark(u32 mark, Access access, const BlockOrder& order) {
  const u32 block = mark >> 2;
  const auto use = Use(mark & 3);
  const u32 fresh = order.current << 2 | kUseOf[int(access)];
  if (block < order.first) return fresh;
  const bool was_read = use == kRead || use == kReadByMany;
  if (access == Access::read && was_read) {
    return block == order.current ? mark : block << 2 | kReadByMany;
  }
  if (block == order.current && use != kReadByMany) return access == Access::read ? mark : fresh;
  if (access == Access::rewrite) return was_read ? mark : fresh;
  if (access == Access::atomic && use == kUpdated) return mark;
  if (order.has_used_atomic && order.has_fenced[block - order.first]) return fresh;
  fail(CUDA_ERROR_LAUNCH_FAILED, "race between blocks: this one ",
       access == Access::read ? "reads" : "writes", " global memory that another one ",
       was_read ? "reads" : "writes");
}

}  // namespace

void BlockHistory::fit(size_t allocation_size, int grain_shift) {
  std::vector<u32> finer((allocation_size >> grain_shift) + 1);
  if (!marks_.empty()) {
    for (size_t i = 0; i < finer.size(); ++i) finer[i] = marks_[i >> (grain_shift_ - grain_shift)];
  }
  marks_ = std::move(finer);
  grain_shift_ = grain_shift;
}

void BlockHistory::note(size_t allocation_size, size_t offset, size_t size, Access access,
                        const BlockOrder& order) {
  const int grain_shift = std::countr_zero(offset | size | size_t{1} << grain_shift_);
  if (marks_.empty() || grain_shift < grain_shift_) fit(allocation_size, grain_shift);
  u32* marks = &marks_[offset >> grain_shift];
  const size_t count = size >> grain_shift;
  const u32 first = marks[0];
  u32 differences = 0;
  for (size_t i = 1; i < count; ++i) differences |= marks[i] ^ first;
  if (differences == 0) {
    const u32 next = next_mark(first, access, order);
    if (next != first) std::fill_n(marks, count, next);
  } else {
    for (size_t i = 0; i < count; ++i) marks[i] = next_mark(marks[i], access, order);
  }
}

}  // namespace simulator
