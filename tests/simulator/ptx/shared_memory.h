// A block's shared memory, which knows for each byte who last wrote it and who has read it since.
#pragma once

#include <cstring>

#include "ptx/async_proxy.h"

namespace simulator {

class SharedMemory {
 public:
  SharedMemory(const Kernel& kernel, u32 dynamic_bytes, u32 threads);

  void begin_block();
  void sync_block();
  void sync_warp(u32 first_thread, Mask lanes);

  const std::byte* read(u32 address, u32 size, u32 thread);
  void write(u32 address, u32 size, u32 thread, const std::byte* data);
  /// For atomics, which do not race with each other.
  std::byte* update(u32 address, u32 size, u32 thread);
  /// Nobody may touch the bytes between these two.
  void begin_copy(u32 address, u32 size, u32 thread, const std::byte* data);
  void end_copy(u32 address, u32 size, u32 thread);

  // The rest is for kernels with signals.
  Knowledge& known_to(u32 thread) { return known_[thread / kLanes]; }
  /// Adds all that comes before this point of these lanes to `to`.
  void release(u32 first_thread, Mask lanes, Knowledge& to);
  /// Orders all that comes before this point of these lanes with the async proxy.
  void fence_proxy(u32 first_thread, Mask lanes);
  /// Checks like read(), but is no access that others could race with.
  const std::byte* peek(u32 address, u32 size, u32 thread);
  /// These two touch a chunk of 16 bytes through the async proxy.
  void copy_chunk(u32 address, u32 thread, const std::byte* data, Phase completion);
  const std::byte* read_for_product(u32 address, u32 thread, u32 group);

 private:
  /// A time, then a Manner in two bits, then a thread in ten. 0 is never.
  using Mark = u32;
  enum class Manner : u8 {
    alone,
    with_warp,    ///< Read by several threads of the mark's warp.
    with_others,  ///< Read, or atomically written, by any threads.
    in_flight,
  };
  struct Cell {
    Mark written = 0;
    Mark read = 0;
    bool operator==(const Cell&) const = default;
  };

  static Manner manner_of(Mark mark) { return Manner(mark >> 10 & 3); }
  Mark mark(u32 thread, Manner manner) const { return time_ << 12 | u32(manner) << 10 | thread; }
  u32 offset_of(u32 address, u32 size) const;
  bool is_ordered(Mark earlier, u32 thread) const;
  void check_readable(Cell cell, u32 address, u32 thread) const;
  void check_writable(Cell cell, u32 address, u32 thread) const;
  void check_fenced(Cell cell, u32 address, u32 thread) const;
  void add_own_warp(u32 first_thread, Mask lanes, std::array<u32, kMaxBlockThreads>& times);
  void tick();
  template <class Step>
  void step_cells(u32 offset, u32 size, Step step);

  u32 static_bytes_;
  u32 dynamic_bytes_;
  u32 dynamic_start_;
  u32 dynamic_offset_;
  int grain_shift_;
  std::vector<std::byte> bytes_;
  std::vector<Cell> cells_;
  u32 time_ = 0;
  u32 block_synced_ = 0;
  std::array<u32, kMaxBlockThreads> warp_synced_ = {};  ///< By thread.
  std::vector<Knowledge> known_;  ///< By warp. Empty if the kernel has no signals.
  AsyncProxy async_;
};

}  // namespace simulator
