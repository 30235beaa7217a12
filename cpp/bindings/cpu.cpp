// Built with no instruction-set flags, so that it can be asked which of the other modules is safe to import.
#include <Python.h>

#include <xsimd/xsimd.hpp>

PyMODINIT_FUNC PyInit__cpu() {
  static PyModuleDef definition{
      PyModuleDef_HEAD_INIT, "_cpu", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  const auto cpu = xsimd::available_architectures();
  const bool avx2 = cpu.has(xsimd::fma3<xsimd::avx2>{});
  const bool avx512 = avx2 && cpu.has(xsimd::avx512bw{}) && cpu.has(xsimd::avx512dq{}) && cpu.has(xsimd::avx512cd{});
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntConstant(module, "level", avx2 + avx512) < 0) Py_CLEAR(module);
  return module;
}
