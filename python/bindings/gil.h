#pragma once

#include <nanobind/nanobind.h>

// Python ends a daemon thread that asks for the GIL during its shutdown, by unwinding the stack,
// which aborts a C++ program. With these in place of nanobind's, such a thread waits for the end.
namespace tilestitch::python {

class WithGil {
 public:
  WithGil();
  ~WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  bool had_it_;
  PyGILState_STATE state_{};
};

class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

/// Has slow work notice Ctrl-C, and Python's shutdown wait for the threads within a WithGil.
void watch_interpreter();

}  // namespace tilestitch::python
