// What all entry points of the driver share.
#pragma once

#include <memory>
#include <unordered_map>

#include "device/machine.h"

namespace simulator {

void require_initialised();

/// Runs the body under the machine's lock. A violation without a text is an error that correct
/// programs meet too, and is not reported.
template <class Body>
CUresult call(const char* name, Body body) {
  const std::lock_guard lock(machine().mutex);
  try {
    require_initialised();
    body();
    return CUDA_SUCCESS;
  } catch (const Violation& violation) {
    if (!violation.text.empty()) report(join(name, ": ", violation.text));
    return violation.code;
  }
}

inline void require(bool holds, const char* otherwise, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) fail(code, otherwise);
}

inline void check_health(const Gpu& gpu) {
  if (gpu.sticky_error != CUDA_SUCCESS) fail(gpu.sticky_error);
}

/// For calls that may wait for all GPUs of the process, or hold a lock that launches need.
inline void may_block_launches() {
  require(!machine().traits.ranks_share_driver || !machine().awaits_a_launch(),
          "deadlock: it may block behind a collective that not all ranks have started",
          CUDA_ERROR_LAUNCH_TIMEOUT);
}

/// Each GPU has only its primary context. This fails if none is current, or on a sticky error.
Gpu& current_gpu();
Gpu& gpu_numbered(int ordinal);

/// The objects of one kind. A handle is a number that is never used again, so stale ones are seen.
template <class Handle, class Object>
class Handles {
 public:
  static Handle add(Object object) {
    static u64 last = 0x1000;
    const auto handle = std::bit_cast<Handle>(last += 0x10);
    all().emplace(handle, std::move(object));
    return handle;
  }

  static Object& get(Handle handle) {
    const auto found = all().find(handle);
    require(found != all().end(), "the handle is unknown or destroyed", CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }

  static void remove(Handle handle) {
    get(handle);
    all().erase(handle);
  }

  static std::unordered_map<Handle, Object>& all() {
    static auto& objects = *new std::unordered_map<Handle, Object>;
    return objects;
  }
};

}  // namespace simulator
