#pragma once

#include <mutex>

// Open MPI's handles are pointers, and its constants the addresses of symbols, so no header is
// needed.
namespace tilestitch::mpi {

inline constexpr void* kIgnoreStatus = nullptr;

void* symbol(const char* name);
/// MPI_COMM_WORLD. The first use initialises MPI, unless the program has done that.
void* world();

/// Whether MPI is still there, and its thread level lets this thread call it.
bool may_call();
/// Throws UserError unless may_call().
void expect_may_call();

/// Ends the process without MPI_Finalize, which would wait for ranks that never come. mpirun then
/// ends them all.
void give_up_on_finalizing();
/// MPI_Finalize starts with `farewell`, whoever calls it.
void before_finalizing(void (*farewell)());

std::recursive_mutex& one_at_a_time();
void check(const char* name, int status);

template <class... Args>
int attempt(const char* name, Args... args) {
  const std::scoped_lock lock(one_at_a_time());
  return reinterpret_cast<int (*)(Args...)>(symbol(name))(args...);
}

template <class... Args>
void call(const char* name, Args... args) {
  check(name, attempt(name, args...));
}

/// For functions whose last argument is the address of an int.
template <class... Args>
int ask(const char* name, Args... args) {
  int answer = 0;
  call(name, args..., &answer);
  return answer;
}

/// A request that has completed is null, and stays complete.
inline bool has_completed(void*& request) {
  int flag = 0;
  call("MPI_Test", &request, &flag, kIgnoreStatus);
  return flag != 0;
}

}  // namespace tilestitch::mpi
