/// Python before 3.14 ends a daemon thread by unwinding its stack, if it asks for the GIL while the interpreter exits.
/// That aborts the process in a destructor or a handler, so here such a thread waits for the exit instead.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace driftwell {

/// For a function of Python's C API, which can throw in no other way.
template <class Function, class... Arguments>
auto or_wait_for_exit(Function function, Arguments... arguments) {
  try {
    return function(arguments...);
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

class GilHeld {
 public:
  GilHeld() = default;
  GilHeld(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = or_wait_for_exit(PyGILState_Ensure);
};

class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  ~GilReleased() { or_wait_for_exit(PyEval_RestoreThread, state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

inline pybind11::object call_python(pybind11::handle function, pybind11::handle argument) {
  PyObject* result = or_wait_for_exit(PyObject_CallOneArg, function.ptr(), argument.ptr());
  if (!result) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

}  // namespace driftwell
