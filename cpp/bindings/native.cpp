#include "tape/native.hpp"

#include "bindings/common.hpp"

namespace driftwell {
namespace {

/// It is never released, since a static would be destroyed after the interpreter.
py::handle python_compiler;

Compiled compile_in_python(const std::string& module, Index stages) {
  const GilHeld gil;
  const py::tuple made = call_python(python_compiler, py::make_tuple(module, stages));
  const auto release = [](const py::object* owner) {
    const GilHeld held;
    delete owner;
  };
  return {made[0].cast<std::vector<std::uintptr_t>>(),
          std::shared_ptr<const py::object>(new py::object(made[1]), release)};
}

}  // namespace

void bind_native(py::module_& module) {
  module.def("set_compiler", [](py::function compiler) {
    python_compiler = compiler.release();
    compile_module = compile_in_python;
  });
  module.def("set_native_policy", [](const std::string& name) {
    expect(compile_module != nullptr, "a compiler");
    native_policy = named<NativePolicy>(name, {"off", "auto", "always"});
  });
  module.def("native_count", [] { return native_count.load(); });
}

}  // namespace driftwell
