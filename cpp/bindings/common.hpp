#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/gil.hpp"
#include "core/matrix.hpp"
#include "core/threads.hpp"

namespace driftwell {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using ArrayOf = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Array = ArrayOf<double>;

/// Every module registers the same C++ names, so each keeps its classes to itself.
template <class... Types>
py::class_<Types...> local_class(py::module_& module, const char* name) {
  return py::class_<Types...>(module, name, py::module_local());
}

template <class T>
std::vector<T> to_vector(const ArrayOf<T>& array) {
  return {array.data(), array.data() + array.size()};
}

/// The first axis gives the rows.
inline RowMatrix to_matrix(const Array& array) {
  Index columns = 1;
  for (Index axis = 1; axis < array.ndim(); ++axis) columns *= array.shape(axis);
  return ConstRowMatrixMap(array.data(), array.shape(0), columns);
}

template <class T>
ArrayOf<T> to_array(const std::vector<T>& values) {
  return ArrayOf<T>(std::ssize(values), values.data());
}

inline Array to_array(const RowMatrix& matrix) { return Array({matrix.rows(), matrix.cols()}, matrix.data()); }

/// Where to write into an array that Python allocated, or null for None.
template <class T = double>
T* output(const py::handle& array) {
  if (array.is_none()) return nullptr;
  if (!py::isinstance<ArrayOf<T>>(array)) throw std::logic_error("An output array has the wrong type or layout.");
  return py::reinterpret_borrow<ArrayOf<T>>(array).mutable_data();
}

/// Runs `work(monitor)` without the GIL. Ctrl-C stops it, and `progress(fraction)` is called unless it is None.
void run_released(const py::object& progress, const std::function<void(Monitor&)>& work);

void bind_tape(py::module_& module);
void bind_model(py::module_& module);
void bind_noise(py::module_& module);
void bind_paths(py::module_& module);
void bind_density(py::module_& module);
void bind_generalised(py::module_& module);
void bind_filters(py::module_& module);

}  // namespace driftwell
