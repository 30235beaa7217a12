#include "bindings/filters.hpp"

#include "filters/driver.hpp"

namespace driftwell {

Report report_into(const py::dict& arrays, const Sizes& sizes, Index rows) {
  const auto array = [&](const char* name, Index size) {
    return arrays.contains(name) ? output(arrays[name], rows * size) : nullptr;
  };
  const Report report{array("mean", sizes.shown),
                      array("std", sizes.shown),
                      array("cov", sizes.dim * sizes.dim),
                      array("predicted", sizes.outputs),
                      array("predicted_var", sizes.outputs),
                      array("predicted_cov", sizes.outputs * sizes.outputs),
                      array("extras", sizes.extras)};
  expect(!report.mean == !report.std && !report.predicted == !report.predicted_var, "a spread beside each mean");
  return report;
}

void bind_filters(py::module_& module) {
  local_class<Filter>(module, "Filter")
      .def("cloud", [](const Filter& filter) { return to_array(RowMatrix(filter.cloud())); })
      .def_property_readonly("extras", [](const Filter& filter) { return filter.sizes.extras; });

  module.def("run_filter", [](Filter& prior, const Timeline& timeline, const Array& y, const py::dict& arrays,
                              bool smooth, Index threads, const py::object& progress) {
    const Index series = y.ndim() == 3 ? y.shape(0) : 0, rows = series * timeline.saved;
    expect(rows > 0 && has_shape(y, {series, timeline.saved, prior.sizes.outputs}), "a row of data a saved time");
    expect(timeline.inputs.cols() == prior.sizes.inputs && threads > 0, "a value for each input");
    const Batches batches{series, y.data(), report_into(arrays, prior.sizes, rows),
                          output(arrays["log_density"], rows)};
    std::string warning;
    run_released(progress,
                 [&](Monitor& monitor) { warning = run_batches(prior, timeline, batches, smooth, threads, monitor); });
    return warning;
  });

  bind_stream(module);
  bind_filter_plans(module);
}

}  // namespace driftwell
