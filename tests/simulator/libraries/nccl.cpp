// NCCL's entry points. Ranks are threads of this process.
#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "driver/streams.h"
#include "libraries/clique.h"

using namespace simulator;

namespace {

constexpr unsigned kConfigMagic = 0xCAFEBEEF;

struct Issued {
  Part part;
  ncclComm_t handle;
  std::shared_ptr<Clique> clique;
  CUstream stream;
};

struct Communicator {
  std::shared_ptr<Clique> clique;
  int rank;
  Gpu* gpu;
  bool is_blocking;
  /// Without blocking, a call is in progress until the caller has polled for its end,
  bool is_in_progress;
  /// and only then is its work on the stream.
  std::vector<Issued> deferred = {};
};

using Communicators = Handles<ncclComm_t, Communicator>;

struct Group {
  int depth = 0;
  std::vector<Issued> calls;
  std::vector<ncclComm_t> aborts;
};
thread_local Group* open_group = nullptr;

u64 last_id = 0;

std::map<u64, std::shared_ptr<Clique>>& cliques() {
  static auto& by_id = *new std::map<u64, std::shared_ptr<Clique>>;
  return by_id;
}

template <class Body>
ncclResult_t call_nccl(const char* name, Body body) {
  const std::lock_guard lock(machine().mutex);
  try {
    return body();
  } catch (const Refusal& refusal) {
    report(join(name, ": ", refusal.text));
    return refusal.code;
  } catch (const Violation& violation) {
    if (!violation.text.empty()) report(join(name, ": ", violation.text));
    return ncclUnhandledCudaError;
  }
}

Communicator& communicator_of(ncclComm_t handle) {
  if (!Communicators::all().contains(handle)) {
    refuse(ncclInvalidArgument, "the communicator is unknown or destroyed");
  }
  return Communicators::get(handle);
}

int version_code() {
  return machine().traits.nccl_version != 0 ? machine().traits.nccl_version : NCCL_VERSION_CODE;
}

/// Kernels of two communicators that nothing orders may start in another order on each GPU.
void check_order(const Issued& issued, const WorkRef& work) {
  static auto& latest = *new std::map<Gpu*, std::pair<ncclComm_t, WorkRef>>;
  auto& [handle, earlier] = latest[issued.part.gpu];
  if (earlier && !earlier->is_done && handle != issued.handle &&
      Communicators::all().contains(handle) && !precedes(*earlier, work)) {
    issued.clique->fail_all(ncclInvalidUsage, "nothing orders two communicators on one GPU");
  }
  handle = issued.handle;
  earlier = work;
}

/// An abort frees memory, which waits for all that the GPU runs.
void abort_together(const std::vector<ncclComm_t>& handles) {
  std::vector<Gpu*> gpus;
  for (ncclComm_t handle : handles) {
    const Communicator& communicator = communicator_of(handle);
    communicator.clique->abort(communicator.rank);
    gpus.push_back(communicator.gpu);
    Communicators::remove(handle);
  }
  for (const auto& [handle, other] : Communicators::all()) {
    if (std::ranges::count(gpus, other.gpu) > 0 && other.clique->is_stuck(other.rank))
      refuse(ncclSystemError, "deadlock: the abort waits for another communicator's collective");
  }
}

/// The calls of a group that share a stream are one piece of work, and so may wait for each other.
void enqueue_calls(std::vector<Issued> calls) {
  while (!calls.empty()) {
    CUstream stream = calls[0].stream;
    const auto others =
        std::ranges::stable_partition(calls, [&](const Issued& it) { return it.stream == stream; });
    auto post = [batch = std::vector(calls.begin(), others.begin())](const WorkRef& work) {
      const size_t own_dependencies = work->after.size();
      check_order(batch[0], work);
      for (const Issued& it : batch) it.clique->post(it.part, work, own_dependencies);
    };
    enqueue(stream_of(stream), {.name = "NCCL", .on_submit = std::move(post)});
    calls.erase(calls.begin(), others.begin());
  }
}

ncclResult_t start(std::vector<Issued> calls) {
  if (calls.empty()) return ncclSuccess;
  Communicator& communicator = communicator_of(calls[0].handle);
  if (communicator.is_blocking) {
    enqueue_calls(std::move(calls));
    return ncclSuccess;
  }
  communicator.is_in_progress = true;
  communicator.deferred = std::move(calls);
  return ncclInProgress;
}

ncclResult_t issue(const char* name, Part part, ncclComm_t handle, cudaStream_t stream) {
  return call_nccl(name, [&] {
    const Communicator& communicator = communicator_of(handle);
    if (communicator.is_in_progress)
      refuse(ncclInvalidArgument, "the last call is still in progress");
    if (stream_of(stream).gpu != communicator.gpu)
      refuse(ncclInvalidUsage, "the stream is of another GPU");
    check_health(*communicator.gpu);
    part.rank = communicator.rank;
    part.gpu = communicator.gpu;
    check_part(part, communicator.clique->size());
    // NCCL drops an empty collective on the spot, whatever the other ranks do.
    if (part.count == 0 && !part.is_pairwise()) return ncclSuccess;
    // The legacy stream is named by its own handle, since the call that polls may have no context.
    const Issued issued = {part, handle, communicator.clique,
                           std::bit_cast<CUstream>(stream_of(stream).number)};
    if (!open_group) return start({issued});
    open_group->calls.push_back(issued);
    return ncclSuccess;
  });
}

std::shared_ptr<Clique> clique_for(const ncclUniqueId& id, int size, int rank) {
  u64 number = 0;
  std::memcpy(&number, &id.internal[sizeof(id) - sizeof(number)], sizeof(number));
  if (number == 0 || number > last_id)
    refuse(ncclInvalidArgument, "the id is not from ncclGetUniqueId");
  if (rank < 0 || rank >= size) refuse(ncclInvalidArgument, "there is no rank ", rank);
  std::shared_ptr<Clique>& clique = cliques()[number];
  if (!clique) clique = std::make_shared<Clique>(size);
  if (clique->size() != size) refuse(ncclInvalidUsage, "the ranks disagree on their number");
  return clique;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = version_code();
  return ncclSuccess;
}

/// The number is in the last bytes, so that an id which was cut short on its way is refused.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return call_nccl(__func__, [&] {
    *id = {};
    std::memcpy(&id->internal[sizeof(*id) - sizeof(last_id)], &++last_id, sizeof(last_id));
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return call_nccl(__func__, [&] {
    *handle = nullptr;
    if (config &&
        (config->magic != kConfigMagic || config->size < offsetof(ncclConfig_t, cgaClusterSize))) {
      refuse(ncclInvalidArgument, "the config is not initialised");
    }
    const bool is_blocking = !config || config->blocking != 0;
    const std::shared_ptr<Clique> clique = clique_for(id, size, rank);
    Gpu& gpu = current_gpu();
    clique->join_as(rank, gpu);
    machine().awaits_a_launch = [] {
      return std::ranges::any_of(
          Communicators::all(), [](const auto& it) { return it.second.clique->awaits_a_launch(); });
    };
    const std::chrono::duration<double> patience(machine().patience_seconds);
    if (is_blocking && !open_group) {
      const auto is_over = [&] { return clique->status(rank) != ncclInProgress; };
      if (!machine().changed.wait_for(machine().mutex, patience, is_over)) {
        refuse(ncclSystemError, "deadlock: a peer has not joined in time");
      }
      if (clique->status(rank) != ncclSuccess) return clique->status(rank);
    }
    *handle = Communicators::add({clique, rank, &gpu, is_blocking, !is_blocking});
    return is_blocking ? ncclSuccess : ncclInProgress;
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  return call_nccl(__func__, [&] {
    Communicator& communicator = communicator_of(handle);
    // What 2.26 does now and then, this does always.
    if (version_code() / 100 == 226 && !communicator.deferred.empty()) {
      *error = ncclInProgress;
      return ncclSuccess;
    }
    enqueue_calls(std::exchange(communicator.deferred, {}));
    *error = communicator.clique->status(communicator.rank);
    communicator.is_in_progress = *error == ncclInProgress;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return call_nccl(__func__, [&] {
    if (!handle) return ncclSuccess;
    if (open_group && version_code() >= NCCL_VERSION(2, 22, 0)) {
      open_group->aborts.push_back(handle);
    } else {
      abort_together({handle});
    }
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return call_nccl(__func__, [&] {
    if (!handle) return ncclSuccess;
    const Communicator communicator = communicator_of(handle);
    if (communicator.is_in_progress)
      refuse(ncclInvalidArgument, "the last call is still in progress");
    communicator.clique->leave(communicator.rank);
    Communicators::remove(handle);
    return ncclSuccess;
  });
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kMeanings = {"no error",          "unhandled CUDA error", "system error",
                                    "internal error",    "invalid argument",     "invalid usage",
                                    "a peer has failed", "in progress"};
  return size_t(result) < kMeanings.size() ? kMeanings[result] : "unknown result";
}

const char* ncclGetLastError(ncclComm_t handle) {
  thread_local std::string text;
  const std::lock_guard lock(machine().mutex);
  text =
      Communicators::all().contains(handle) ? Communicators::get(handle).clique->last_error() : "";
  if (text.empty()) text = last_report();
  return text.c_str();
}

ncclResult_t ncclGroupStart() {
  if (!open_group) open_group = new Group;
  ++open_group->depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return call_nccl(__func__, [] {
    if (!open_group) refuse(ncclInvalidUsage, "no group is open");
    if (--open_group->depth > 0) return ncclSuccess;
    const std::unique_ptr<Group> group(std::exchange(open_group, nullptr));
    abort_together(group->aborts);
    return start(std::move(group->calls));
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return issue(__func__, {Collective::all_reduce, from, to, count, type, reduction}, handle,
               stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return issue(__func__, {Collective::all_gather, from, to, count, type}, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return issue(__func__, {Collective::reduce_scatter, from, to, count, type, reduction}, handle,
               stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return issue(__func__, {Collective::broadcast, from, to, count, type, ncclSum, root}, handle,
               stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t handle, cudaStream_t stream) {
  return issue(__func__, {Collective::reduce, from, to, count, type, reduction, root}, handle,
               stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return issue(__func__, {Collective::send, from, nullptr, count, type, ncclSum, peer}, handle,
               stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return issue(__func__, {Collective::receive, nullptr, to, count, type, ncclSum, peer}, handle,
               stream);
}
