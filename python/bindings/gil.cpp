#include "python/bindings/gil.h"

#include <pthread.h>
#include <unistd.h>

#include "base/gate.h"
#include "base/interruption.h"

namespace nb = nanobind;

namespace tilestitch::python {
namespace {

constexpr Gate::Patience kPatience{5};

Gate shutdown_gate;

void enter_python() {
  while (!shutdown_gate.enter(kPatience)) {
    // A later exit handler may be waiting to join this thread.
    if (Py_IsInitialized() != 0) shutdown_gate.open();
  }
}

bool holds_gil() {
#ifdef Py_LIMITED_API
  // The stable ABI lacks PyGILState_Check(). Since 3.12, only the GIL's holder has a current state.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

void raise_pending_signal() {
  if (gettid() != getpid()) return;  // Python handles signals on its main thread alone.
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

WithGil::WithGil() : had_it_(Py_IsInitialized() != 0 && holds_gil()) {
  if (had_it_) return;
  enter_python();
  state_ = PyGILState_Ensure();
}

WithGil::~WithGil() {
  if (had_it_) return;
  PyGILState_Release(state_);
  shutdown_gate.leave();
}

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()) { postpone_interruption_poll(); }

WithoutGil::~WithoutGil() {
  enter_python();
  PyEval_RestoreThread(state_);
  shutdown_gate.leave();
}

void watch_interpreter() {
  set_interruption_poll(raise_pending_signal);
  pthread_atfork(nullptr, nullptr, [] { shutdown_gate.reset(); });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    const WithoutGil unlocked;
    shutdown_gate.close(kPatience);
  }));
}

}  // namespace tilestitch::python
