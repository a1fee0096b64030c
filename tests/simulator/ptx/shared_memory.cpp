#include "ptx/shared_memory.h"

namespace simulator {
namespace {

constexpr u32 kLastTime = (1 << 20) - 1;
/// The time of what every thread and both proxies may take for granted.
constexpr u32 kLongAgo = 1;

u32 time_of(u32 mark) { return mark >> 12; }
u32 thread_of(u32 mark) { return mark & 1023; }

[[noreturn]] void race(u32 address, u32 thread, const char* does, u32 other, const char* did) {
  fail(CUDA_ERROR_LAUNCH_FAILED, "race in shared memory: thread ", thread, does, hex(address),
       ", which thread ", thread_of(other), did, "with no barrier between");
}

[[noreturn]] void in_flight(u32 address, u32 thread) {
  fail(CUDA_ERROR_LAUNCH_FAILED, "thread ", thread, " touches shared memory at ", hex(address),
       " while a cp.async to it is in flight");
}

}  // namespace

SharedMemory::SharedMemory(const Kernel& kernel, u32 dynamic_bytes, u32 threads)
    : static_bytes_(kernel.shared_bytes),
      dynamic_bytes_(dynamic_bytes),
      dynamic_start_(kernel.dynamic_shared_start),
      dynamic_offset_((static_bytes_ + 31) / 32 * 32),
      grain_shift_(std::countr_zero(kernel.shared_grain)),
      bytes_(dynamic_offset_ + dynamic_bytes),
      cells_(bytes_.size() >> grain_shift_),
      known_(kernel.has_signals ? (threads + kLanes - 1) / kLanes : 0) {}

void SharedMemory::begin_block() {
  std::ranges::fill(known_, Knowledge{});
  if (!known_.empty()) async_.reset(bytes_.size(), known_.size());
  if (cells_.empty()) return;
  std::fill(cells_.begin(), cells_.end(), Cell{});
  warp_synced_ = {};
  time_ = block_synced_ = 2;
}

/// When time runs out, all that has happened moves to time 1, before any barrier.
void SharedMemory::tick() {
  if (++time_ < kLastTime) return;
  for (Cell& cell : cells_)
    cell = {cell.written == 0 ? 0 : kLongAgo << 12 | (cell.written & 0xFFF), 0};
  warp_synced_ = {};
  time_ = block_synced_ = 2;
}

void SharedMemory::sync_block() {
  tick();
  block_synced_ = time_;
  if (known_.empty()) return;
  known_[0].accesses.fill(time_);
  for (const Knowledge& it : known_) known_[0].learn(it);
  std::fill(known_.begin() + 1, known_.end(), known_[0]);
}

void SharedMemory::sync_warp(u32 first_thread, Mask lanes) {
  tick();
  for (; lanes != 0; lanes &= lanes - 1)
    warp_synced_[first_thread + std::countr_zero(lanes)] = time_;
}

inline u32 SharedMemory::offset_of(u32 address, u32 size) const {
  if (u64{address - dynamic_start_} + size <= dynamic_bytes_) {
    return address - dynamic_start_ + dynamic_offset_;
  }
  if (u64{address - kStaticShared} + size <= static_bytes_) return address - kStaticShared;
  const bool is_dynamic = address >= kDynamicShared / 2;
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: ", size, " bytes at offset ",
       i32(address - (is_dynamic ? dynamic_start_ : kStaticShared)), " of ",
       is_dynamic ? dynamic_bytes_ : static_bytes_, is_dynamic ? " dynamic" : " static",
       " bytes of shared memory");
}

inline bool SharedMemory::is_ordered(Mark earlier, u32 thread) const {
  if (time_of(earlier) < block_synced_) return true;
  const u32 other = thread_of(earlier);
  if (manner_of(earlier) == Manner::alone && other == thread) return true;
  if (manner_of(earlier) == Manner::with_others) return false;
  if (!known_.empty() && time_of(earlier) < known_[thread / kLanes].accesses[other]) return true;
  return other / kLanes == thread / kLanes &&
         time_of(earlier) < std::min(warp_synced_[other], warp_synced_[thread]);
}

[[gnu::always_inline]] inline void SharedMemory::check_readable(Cell cell, u32 address,
                                                                u32 thread) const {
  if (cell.written == 0) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "thread ", thread, " reads uninitialised shared memory at ",
         hex(address), ", or races with the thread that will write it");
  }
  if (manner_of(cell.written) == Manner::in_flight) in_flight(address, thread);
  if (!is_ordered(cell.written, thread)) race(address, thread, " reads ", cell.written, " wrote ");
}

inline void SharedMemory::check_writable(Cell cell, u32 address, u32 thread) const {
  if (manner_of(cell.written) == Manner::in_flight) in_flight(address, thread);
  if (!is_ordered(cell.read, thread)) race(address, thread, " writes ", cell.read, " read ");
}

/// Neighbouring cells mostly have the same past, and then need only one step.
template <class Step>
void SharedMemory::step_cells(u32 offset, u32 size, Step step) {
  Cell* cell = &cells_[offset >> grain_shift_];
  const Cell* end = cell + (size >> grain_shift_);
  while (cell != end) {
    const auto before = std::bit_cast<u64>(*cell);
    const Cell after = step(*cell);
    do {
      *cell++ = after;
    } while (cell != end && std::bit_cast<u64>(*cell) == before);
  }
}

const std::byte* SharedMemory::read(u32 address, u32 size, u32 thread) {
  const u32 offset = offset_of(address, size);
  if (!known_.empty()) async_.check_readable(offset, size, address, known_to(thread));
  step_cells(offset, size, [&](Cell cell) {
    // Most reads of a tile are of what several warps have been allowed to read since the barrier.
    if (manner_of(cell.read) == Manner::with_others && time_of(cell.read) >= block_synced_) {
      return cell;
    }
    check_readable(cell, address, thread);
    if (is_ordered(cell.read, thread)) return Cell{cell.written, mark(thread, Manner::alone)};
    const bool is_one_warp = manner_of(cell.read) != Manner::with_others &&
                             thread_of(cell.read) / kLanes == thread / kLanes;
    const Manner manner = is_one_warp ? Manner::with_warp : Manner::with_others;
    return Cell{cell.written, mark(thread_of(cell.read), manner)};
  });
  return &bytes_[offset];
}

void SharedMemory::write(u32 address, u32 size, u32 thread, const std::byte* data) {
  const u32 offset = offset_of(address, size);
  if (!known_.empty()) async_.check_writable(offset, size, address, known_to(thread));
  step_cells(offset, size, [&](Cell cell) {
    check_writable(cell, address, thread);
    if (!is_ordered(cell.written, thread) && std::memcmp(&bytes_[offset], data, size) != 0) {
      race(address, thread, " writes ", cell.written, " wrote ");
    }
    return Cell{mark(thread, Manner::alone), 0};
  });
  std::memcpy(&bytes_[offset], data, size);
}

std::byte* SharedMemory::update(u32 address, u32 size, u32 thread) {
  const u32 offset = offset_of(address, size);
  if (!known_.empty()) async_.check_writable(offset, size, address, known_to(thread));
  step_cells(offset, size, [&](Cell cell) {
    if (manner_of(cell.written) != Manner::with_others) check_readable(cell, address, thread);
    check_writable(cell, address, thread);
    return Cell{mark(thread, Manner::with_others), 0};
  });
  return &bytes_[offset];
}

void SharedMemory::begin_copy(u32 address, u32 size, u32 thread, const std::byte* data) {
  const u32 offset = offset_of(address, size);
  if (!known_.empty()) async_.check_writable(offset, size, address, known_to(thread));
  step_cells(offset, size, [&](Cell cell) {
    check_writable(cell, address, thread);
    if (!is_ordered(cell.written, thread))
      race(address, thread, " writes ", cell.written, " wrote ");
    return Cell{mark(thread, Manner::in_flight), 0};
  });
  std::memcpy(&bytes_[offset], data, size);
}

void SharedMemory::end_copy(u32 address, u32 size, u32 thread) {
  step_cells(offset_of(address, size), size,
             [&](Cell) { return Cell{mark(thread, Manner::alone), 0}; });
}

void SharedMemory::add_own_warp(u32 first_thread, Mask lanes,
                                std::array<u32, kMaxBlockThreads>& times) {
  tick();
  u32 synced = 0;
  for (u32 lane = 0; lane < kLanes; ++lane) {
    if ((lanes >> lane & 1) != 0) synced = std::max(synced, warp_synced_[first_thread + lane]);
  }
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const u32 thread = first_thread + lane;
    const u32 time = (lanes >> lane & 1) != 0 ? time_ : std::min(synced, warp_synced_[thread]);
    times[thread] = std::max(times[thread], time);
  }
}

void SharedMemory::release(u32 first_thread, Mask lanes, Knowledge& to) {
  to.learn(known_to(first_thread));
  add_own_warp(first_thread, lanes, to.accesses);
}

void SharedMemory::fence_proxy(u32 first_thread, Mask lanes) {
  Knowledge& known = known_to(first_thread);
  raise_to(known.fenced, known.accesses);
  add_own_warp(first_thread, lanes, known.fenced);
}

const std::byte* SharedMemory::peek(u32 address, u32 size, u32 thread) {
  const u32 offset = offset_of(address, size);
  step_cells(offset, size, [&](Cell cell) {
    check_readable(cell, address, thread);
    return cell;
  });
  return &bytes_[offset];
}

void SharedMemory::check_fenced(Cell cell, u32 address, u32 thread) const {
  const u32 time = time_of(cell.written);
  if (time <= kLongAgo || time < known_[thread / kLanes].fenced[thread_of(cell.written)]) return;
  fail(CUDA_ERROR_LAUNCH_FAILED, "the async proxy touches shared memory at ", hex(address),
       ", which thread ", thread_of(cell.written), " wrote with no fence.proxy.async between");
}

void SharedMemory::copy_chunk(u32 address, u32 thread, const std::byte* data, Phase completion) {
  const u32 offset = offset_of(address, kChunkBytes);
  async_.check_writable(offset, kChunkBytes, address, known_to(thread));
  step_cells(offset, kChunkBytes, [&](Cell cell) {
    check_writable(cell, address, thread);
    check_fenced(cell, address, thread);
    return Cell{kLongAgo << 12, 0};
  });
  async_.note_copy(offset, completion);
  std::memcpy(&bytes_[offset], data, kChunkBytes);
}

const std::byte* SharedMemory::read_for_product(u32 address, u32 thread, u32 group) {
  const u32 offset = offset_of(address, kChunkBytes);
  async_.check_readable(offset, kChunkBytes, address, known_to(thread));
  step_cells(offset, kChunkBytes, [&](Cell cell) {
    check_readable(cell, address, thread);
    check_fenced(cell, address, thread);
    return cell;
  });
  async_.note_product(offset, thread / kLanes, group);
  return &bytes_[offset];
}

}  // namespace simulator
