#include "libraries/collectives.h"

#include <array>
#include <cstring>

#include "device/memory.h"

namespace simulator {
namespace {

using Bytes = std::vector<std::byte>;

template <class T, class Value>
T stored(Value value) {
  if constexpr (std::is_class_v<T>) {
    return narrow<T>(value);
  } else {
    return T(value);
  }
}

template <class Value>
Value combine(ncclRedOp_t reduction, Value a, Value b) {
  switch (reduction) {
    case ncclProd: return a * b;
    // As on a GPU, NaN loses to a number.
    case ncclMax: return b != b || a > b ? a : b;
    case ncclMin: return b != b || a < b ? a : b;
    default: return a + b;
  }
}

/// Leaves the result in the first input. Each step rounds, as it does around a ring.
template <class T>
void reduce(std::vector<Bytes>& inputs, ncclRedOp_t reduction) {
  auto* totals = reinterpret_cast<T*>(inputs[0].data());
  for (size_t i = 0; i < inputs[0].size() / sizeof(T); ++i) {
    for (size_t rank = 1; rank < inputs.size(); ++rank) {
      const T term = reinterpret_cast<const T*>(inputs[rank].data())[i];
      totals[i] = stored<T>(combine(reduction, widen(totals[i]), widen(term)));
    }
    if (reduction == ncclAvg) totals[i] = stored<T>(widen(totals[i]) / int(inputs.size()));
  }
}

struct Element {
  size_t size;
  void (*reduce)(std::vector<Bytes>&, ncclRedOp_t);
};

/// In the order of ncclDataType_t.
template <class... T>
constexpr std::array<Element, sizeof...(T)> kElementsOf = {{{sizeof(T), reduce<T>}...}};
constexpr auto kElements = kElementsOf<i8, u8, i32, u32, i64, u64, F16, f32, f64, BF16>;

size_t share_of(const Part& part) { return part.count * kElements[part.type].size; }

size_t input_size(const Part& part, size_t ranks) {
  if (part.kind == Collective::receive) return 0;
  if (part.kind == Collective::broadcast && part.rank != part.peer) return 0;
  return share_of(part) * (part.kind == Collective::reduce_scatter ? ranks : 1);
}

size_t output_size(const Part& part, size_t ranks) {
  if (part.kind == Collective::send) return 0;
  if (part.kind == Collective::reduce && part.rank != part.peer) return 0;
  return share_of(part) * (part.kind == Collective::all_gather ? ranks : 1);
}

/// NCCL's kernels would fault on a bad buffer, which leaves that rank's context broken.
std::byte* buffer_of(const Part& part, const void* pointer, size_t size) {
  try {
    return bytes_at(reinterpret_cast<u64>(pointer), size, part.gpu);
  } catch (const Violation& violation) {
    part.gpu->sticky_error = violation.code;
    fail(violation.code, "on rank ", part.rank, ": ", violation.text);
  }
}

}  // namespace

std::string Part::describe() const {
  constexpr std::array kNames = {"ncclAllReduce", "ncclAllGather", "ncclReduceScatter",
                                 "ncclBroadcast", "ncclReduce",    "ncclSend",
                                 "ncclRecv"};
  return join(kNames[int(kind)], "(count ", count, ", type ", type, ", op ", reduction,
              ", root or peer ", peer, ")");
}

void check_part(const Part& part, int ranks) {
  if (size_t(part.type) >= kElements.size()) refuse(ncclInvalidArgument, "unknown type");
  if (u32(part.reduction) >= ncclNumOps) refuse(ncclInvalidArgument, "unknown reduction");
  if (part.peer < 0 || part.peer >= ranks)
    refuse(ncclInvalidArgument, "there is no rank ", part.peer);
  const auto from = reinterpret_cast<u64>(part.from);
  const auto to = reinterpret_cast<u64>(part.to);
  const size_t read = input_size(part, ranks);
  const size_t written = output_size(part, ranks);
  if (read == 0 || written == 0 || from >= to + written || to >= from + read) return;
  const u64 own_share = read == written ? 0 : part.rank * share_of(part);
  if ((read < written ? from - to : to - from) != own_share) {
    refuse(ncclInvalidArgument, "the buffers overlap, but not as an in-place operation has them");
  }
}

bool agree(const Part& a, const Part& b) {
  if (a.count != b.count || a.type != b.type) return false;
  return a.is_pairwise() || (a.kind == b.kind && a.reduction == b.reduction && a.peer == b.peer);
}

double exchange(const std::vector<Part>& parts) {
  std::vector<Bytes> inputs;
  for (const Part& part : parts) {
    const size_t size = input_size(part, parts.size());
    if (size == 0) continue;
    const std::byte* bytes = buffer_of(part, part.from, size);
    inputs.emplace_back(bytes, bytes + size);
  }
  if (inputs.empty()) return 0;
  const Part& first = parts[0];
  Bytes& result = inputs[0];
  if (first.kind == Collective::all_gather) {
    for (size_t i = 1; i < inputs.size(); ++i)
      result.insert(result.end(), inputs[i].begin(), inputs[i].end());
  } else {
    kElements[first.type].reduce(inputs, first.reduction);
  }
  for (const Part& part : parts) {
    const size_t size = output_size(part, parts.size());
    const size_t start = part.kind == Collective::reduce_scatter ? part.rank * size : 0;
    if (size > 0) std::memcpy(buffer_of(part, part.to, size), &result[start], size);
  }
  return 5000 + double(result.size()) / 16;
}

}  // namespace simulator
