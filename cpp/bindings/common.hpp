#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <span>

#include "bindings/gil.hpp"
#include "core/errors.hpp"
#include "core/matrix.hpp"
#include "core/threads.hpp"

namespace driftwell {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using ArrayOf = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Array = ArrayOf<double>;

/// Every module registers the same C++ names, so each keeps its classes to itself. A class cannot be pickled unless
/// Python registers a reducer for it: under protocols 0 and 1, pybind11's default aborts the process.
template <class... Types>
py::class_<Types...> local_class(py::module_& module, const char* name) {
  py::class_<Types...> made(module, name, py::module_local());
  made.def("__reduce__", [name](py::handle) {
    throw py::type_error(std::string("A running solver (") + name + ") cannot be pickled. Pickle its model instead.");
  });
  return made;
}

inline bool has_shape(const py::array& array, std::initializer_list<Index> shape) {
  return std::ranges::equal(std::span(array.shape(), std::size_t(array.ndim())), shape);
}

/// The entries of an array that must have exactly `size` of them.
inline const double* input(const Array& array, Index size) {
  expect(array.size() == size, "an input array of another size");
  return array.data();
}

template <class T>
std::vector<T> to_vector(const ArrayOf<T>& array) {
  return {array.data(), array.data() + array.size()};
}

/// The first axis gives the rows.
inline RowMatrix to_matrix(const Array& array) {
  expect(array.ndim() > 0, "an array with an axis");
  Index columns = 1;
  for (Index axis = 1; axis < array.ndim(); ++axis) columns *= array.shape(axis);
  return ConstRowMatrixMap(array.data(), array.shape(0), columns);
}

template <class T>
ArrayOf<T> to_array(const std::vector<T>& values) {
  return ArrayOf<T>(std::ssize(values), values.data());
}

inline Vector to_column(const Array& array) { return ConstVectorMap(array.data(), array.size()); }

inline Array to_array(const RowMatrix& matrix) { return Array({matrix.rows(), matrix.cols()}, matrix.data()); }

/// Where to write into an array of `size` entries that Python allocated.
template <class T = double>
T* output(const py::handle& given, Index size) {
  expect(py::isinstance<ArrayOf<T>>(given), "an output array of another type or layout");
  auto array = py::reinterpret_borrow<ArrayOf<T>>(given);
  expect(array.size() == size, "an output array of another size");
  return array.mutable_data();
}

inline std::span<const double> to_span(const Array& array) { return {array.data(), std::size_t(array.size())}; }

/// The member of an enum, given the names of its members in order.
template <class Enum, class Names = std::initializer_list<std::string_view>>
Enum named(std::string_view name, const Names& names) {
  const auto found = std::ranges::find(names, name);
  expect(found != names.end(), "a known name");
  return Enum(found - names.begin());
}

/// Runs `work(monitor)` without the GIL. Ctrl-C stops it, and `progress(fraction)` is called unless it is None.
void run_released(const py::object& progress, const std::function<void(Monitor&)>& work);

void bind_tape(py::module_& module);
void bind_native(py::module_& module);
void bind_model(py::module_& module);
void bind_noise(py::module_& module);
void bind_paths(py::module_& module);
void bind_density(py::module_& module);
void bind_generalised(py::module_& module);
void bind_filters(py::module_& module);
void bind_inference(py::module_& module);
void bind_trials(py::module_& module);
void bind_action(py::module_& module);

}  // namespace driftwell
