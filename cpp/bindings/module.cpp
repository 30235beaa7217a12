#include "bindings/common.hpp"
#include "core/linalg.hpp"

namespace driftwell {

namespace {

void check_signals() {
  const GilHeld gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

void run_released(const py::object& progress, const std::function<void(Monitor&)>& work) {
  Monitor monitor([&](double fraction) {
    const GilHeld gil;
    check_signals();
    if (!progress.is_none()) call_python(progress, py::float_(fraction));
  });
  const Monitor::Watch watch(monitor);
  const GilReleased released;
  work(monitor);
}

}  // namespace driftwell

#define DRIFTWELL_DEFINE_MODULE(name) PYBIND11_MODULE(name, module)

DRIFTWELL_DEFINE_MODULE(DRIFTWELL_MODULE) {
  using namespace driftwell;
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const NumericalError& failure) {
      py::set_error(py::module_::import("driftwell.errors").attr("NumericalError"), failure.what());
    }
  });
  fix_block_sizes();
  unwatched_poll = check_signals;
  module.attr("version") = DRIFTWELL_VERSION;
  module.attr("lanes") = kLanes;
  module.attr("eigen_version") = DRIFTWELL_EIGEN;
  module.attr("xsimd_version") = py::str("{}.{}").format(XSIMD_VERSION_MAJOR, XSIMD_VERSION_MINOR);
  bind_tape(module);
  bind_native(module);
  bind_model(module);
  bind_noise(module);
  bind_paths(module);
  bind_density(module);
  bind_generalised(module);
  bind_filters(module);
  bind_inference(module);
  bind_trials(module);
  bind_action(module);
}
