// What NCCL's operations do with their buffers.
#pragma once

#include <nccl.h>

#include "device/machine.h"

namespace simulator {

enum class Collective : u8 {
  all_reduce,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  send,
  receive
};

/// One rank's part in an operation.
struct Part {
  Collective kind;
  const void* from;
  void* to;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int peer = 0;  ///< Or the root.
  int rank = 0;
  Gpu* gpu = nullptr;

  bool is_pairwise() const { return kind == Collective::send || kind == Collective::receive; }
  std::string describe() const;
};

/// A misuse of NCCL, as a Violation is one of the driver.
struct Refusal {
  ncclResult_t code;
  std::string text;
};

template <class... Parts>
[[noreturn]] void refuse(ncclResult_t code, Parts... parts) {
  throw Refusal{code, join(parts...)};
}

/// Refuses what one rank alone can get wrong.
void check_part(const Part& part, int ranks);

bool agree(const Part& a, const Part& b);

/// Takes the parts of all ranks in order, or a send and its receive. Returns the nanoseconds.
double exchange(const std::vector<Part>& parts);

}  // namespace simulator
