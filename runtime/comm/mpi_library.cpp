#include "runtime/comm/mpi_library.h"

#include <dlfcn.h>

#include <array>
#include <atomic>

#include "base/check.h"
#include "base/logging.h"
#include "runtime/comm/mpi.h"

namespace tilestitch::mpi {
namespace {

constexpr const char* kLibrary = "libmpi.so.40";
constexpr int kThreadSingle = 0;
constexpr int kThreadSerialized = 2;

std::atomic<bool> skips_finalizing{false};

bool is_finalized() { return ask("MPI_Finalized") != 0; }

void finalize(int exit_status, void* /*unused*/) {
  if (exit_status == 0 && !skips_finalizing && may_call()) attempt("MPI_Finalize");
}

/// What MPI has granted, to us or to the program. It may be less than was asked for.
int thread_level() {
  static const int level = [] {
    if (ask("MPI_Initialized") == 0) {
      ask("MPI_Init_thread", nullptr, nullptr, kThreadSerialized);
      on_exit(finalize, nullptr);
    }
    return ask("MPI_Query_thread");
  }();
  return level;
}

}  // namespace

void* library() {
  static void* const handle =
      dlopen(kLibrary, RTLD_NOW | RTLD_GLOBAL);  // Its plug-ins need its symbols.
  return handle;
}

void* symbol(const char* name) {
  if (library() == nullptr) fail("a mesh on MPI needs Open MPI, but {} was not found", kLibrary);
  void* found = dlsym(library(), name);
  if (found == nullptr) fail<Error>("{} has no {}", kLibrary, name);
  return found;
}

void* world() {
  expect_may_call();
  if (thread_level() == kThreadSingle) {
    warn_once("MPI's thread level",
              "MPI has granted MPI_THREAD_SINGLE, which allows no other threads, but kernels run on"
              " several: start it with MPI_Init_thread and MPI_THREAD_FUNNELED or more",
              nullptr);
  }
  return symbol("ompi_mpi_comm_world");
}

bool may_call() {
  return !is_finalized() && (thread_level() >= kThreadSerialized || ask("MPI_Is_thread_main") != 0);
}

void expect_may_call() {
  if (may_call()) return;
  if (is_finalized()) fail("MPI has been finalised, and cannot be used again in this process");
  fail(
      "MPI has granted {}, so only the thread that started it may use a mesh: start it with"
      " MPI_Init_thread and MPI_THREAD_SERIALIZED or more",
      thread_level() == kThreadSingle ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
}

void give_up_on_finalizing() { skips_finalizing = true; }

void before_finalizing(void (*farewell)()) {
  // The standard has it delete the attributes of MPI_COMM_SELF first.
  const auto on_delete = +[](void* /*self*/, int /*key*/, void* value, void* /*state*/) {
    reinterpret_cast<void (*)()>(value)();
    return 0;
  };
  int key = 0;
  call("MPI_Comm_create_keyval", symbol("OMPI_C_MPI_COMM_NULL_COPY_FN"), on_delete, &key, nullptr);
  call("MPI_Comm_set_attr", symbol("ompi_mpi_comm_self"), key, reinterpret_cast<void*>(farewell));
}

std::recursive_mutex& one_at_a_time() {
  static auto* const mutex = new std::recursive_mutex;  // Never destroyed: it is used at exit.
  return *mutex;
}

void check(const char* name, int status) {
  if (status == 0) return;
  std::array<char, 1024> text{};
  int length = 0;
  attempt("MPI_Error_string", status, text.data(), &length);
  fail<Error>("{}: {}", name, text.data());
}

}  // namespace tilestitch::mpi
