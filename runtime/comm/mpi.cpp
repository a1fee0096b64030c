// Open MPI's handles are pointers, and its constants the addresses of symbols, so no header is
// needed.
#include "runtime/comm/mpi.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <climits>
#include <mutex>
#include <thread>

#include "base/check.h"

namespace tilestitch::mpi {
namespace {

constexpr const char* kLibrary = "libmpi.so.40";
constexpr int kThreadSerialized = 2;
constexpr int kUndefined = -32766;
constexpr void* kIgnoreStatus = nullptr;

/// MPI_Finalize would then wait for ranks that never come. Without it, mpirun ends them all.
std::atomic<bool> is_abandoned{false};

void* symbol(const char* name) {
  if (library() == nullptr) fail("a mesh on MPI needs Open MPI, but {} was not found", kLibrary);
  void* found = dlsym(library(), name);
  if (found == nullptr) fail<Error>("{} has no {}", kLibrary, name);
  return found;
}

template <class... Args>
int attempt(const char* name, Args... args) {
  static auto* const one_at_a_time = new std::mutex;  // Never destroyed: it is used at exit.
  const std::scoped_lock lock(*one_at_a_time);
  return reinterpret_cast<int (*)(Args...)>(symbol(name))(args...);
}

template <class... Args>
void call(const char* name, Args... args) {
  const int status = attempt(name, args...);
  if (status == 0) return;
  std::array<char, 1024> text{};
  int length = 0;
  attempt("MPI_Error_string", status, text.data(), &length);
  fail<Error>("{}: {}", name, text.data());
}

template <class... Args>
int ask(const char* name, Args... args) {
  int answer = 0;
  call(name, args..., &answer);
  return answer;
}

void finalize(int exit_status, void* /*unused*/) {
  if (exit_status == 0 && !is_abandoned && ask("MPI_Finalized") == 0) attempt("MPI_Finalize");
}

void* world() {
  static void* const handle = [] {
    if (ask("MPI_Initialized") == 0) {
      ask("MPI_Init_thread", nullptr, nullptr, kThreadSerialized);
      on_exit(finalize, nullptr);
    }
    return symbol("ompi_mpi_comm_world");
  }();
  return handle;
}

class MpiTransfer : public Transfer {
 public:
  MpiTransfer(const Tensor& operand, const Tensor& result)
      : held_(new std::array{operand, result}) {}
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;
  /// A collective cannot be cancelled, so an unfinished one keeps its memory for ever.
  ~MpiTransfer() override {
    if (is_done_) delete held_;
  }

  void make_progress() override {
    int flag = 0;
    if (!is_done_) call("MPI_Test", &request, &flag, kIgnoreStatus);
    is_done_ |= flag != 0;
  }

  bool wait(Deadline deadline) override {
    const auto patience = Deadline::clock::now() + std::chrono::milliseconds(20);
    for (make_progress(); !is_done_ && Deadline::clock::now() < deadline; make_progress()) {
      Deadline::clock::now() < patience
          ? std::this_thread::yield()
          : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return is_done_;
  }

  void* request = nullptr;

 private:
  std::array<Tensor, 2>* held_;
  bool is_done_ = false;
};

/// It is never freed: that takes every rank, and they drop their meshes at different times.
class MpiGroup : public Group {
 public:
  explicit MpiGroup(void* ranks) : ranks_(ranks), size_(ask("MPI_Comm_size", ranks)) {
    call("MPI_Comm_set_errhandler", ranks, symbol("ompi_mpi_errors_return"));
  }

  std::int64_t size() const override { return size_; }
  void abandon() override { is_abandoned = true; }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    const bool adds = reduces(exchange.kind);
    const std::int64_t units = adds ? result.numel() : bytes_in(result) / size_;
    if (units > INT_MAX) fail<Error>("MPI cannot count a block of {} bytes", bytes_in(result));
    const auto count = static_cast<int>(units);
    void* type = symbol(!adds                          ? "ompi_mpi_byte"
                        : result.dtype() == DType::f32 ? "ompi_mpi_float"
                                                       : "ompi_mpi_double");
    auto transfer = std::make_unique<MpiTransfer>(operand, result);
    if (adds) {
      call(scatters(exchange.kind) ? "MPI_Ireduce_scatter_block" : "MPI_Iallreduce",
           operand.raw_data(), result.raw_data(), count, type, symbol("ompi_mpi_op_sum"), ranks_,
           &transfer->request);
    } else {
      call(scatters(exchange.kind) ? "MPI_Ialltoall" : "MPI_Iallgather", operand.raw_data(), count,
           type, result.raw_data(), count, type, ranks_, &transfer->request);
    }
    return transfer;
  }

 private:
  void* ranks_;
  std::int64_t size_;
};

}  // namespace

void* library() {
  static void* const handle =
      dlopen(kLibrary, RTLD_NOW | RTLD_GLOBAL);  // Its plug-ins need its symbols.
  return handle;
}

std::int64_t world_rank() { return ask("MPI_Comm_rank", world()); }
std::int64_t world_size() { return ask("MPI_Comm_size", world()); }

std::shared_ptr<Group> split_world(std::int64_t line, std::int64_t member) {
  void* ranks = nullptr;
  call("MPI_Comm_split", world(), line < 0 ? kUndefined : static_cast<int>(line),
       static_cast<int>(member), &ranks);
  return line < 0 ? nullptr : std::make_shared<MpiGroup>(ranks);
}

}  // namespace tilestitch::mpi
