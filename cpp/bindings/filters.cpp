#include "bindings/filters.hpp"

#include "filters/driver.hpp"

namespace driftwell {
namespace {

/// Points a report of so many rows at those of its arrays that are in the dictionary.
Report report_into(const py::dict& arrays, const Sizes& sizes, Index rows, const Asked& asked) {
  const auto array = [&](const char* name, Index size) {
    return arrays.contains(name) ? output(arrays[name], rows * size) : nullptr;
  };
  const Report report{array("mean", sizes.shown),
                      array("std", sizes.shown),
                      array("cov", sizes.dim * sizes.dim),
                      array("predicted", sizes.outputs),
                      array("predicted_var", sizes.outputs),
                      array("predicted_cov", sizes.outputs * sizes.outputs),
                      array("extras", sizes.extras),
                      array("quantiles", std::ssize(asked.levels) * sizes.shown),
                      array("draws", asked.draws * sizes.dim),
                      &asked};
  expect(!report.mean == !report.std && !report.predicted == !report.predicted_var, "a spread beside each mean");
  return report;
}

}  // namespace

void bind_filters(py::module_& module) {
  local_class<Filter>(module, "Filter");

  local_class<Asked>(module, "Asked")
      .def(py::init<std::vector<double>, Index, std::uint64_t, Index>(), "levels"_a, "draws"_a, "seed"_a, "series"_a);

  local_class<Stream>(module, "Stream")
      .def(py::init([](Filter& prior, double time, const Array& inputs) {
             expect(inputs.size() == prior.sizes.inputs, "a value for each input");
             return std::make_unique<Stream>(std::shared_ptr<Filter>(std::shared_ptr<void>(), &prior), time,
                                             to_vector(inputs));
           }),
           py::keep_alive<1, 2>(), "It moves the filter itself.")
      .def("copy", [](const Stream& stream) { return std::make_unique<Stream>(stream); })
      .def("rewind", &Stream::rewind)
      .def("check", [](const Stream& stream, double time,
                       const Array& y) { stream.check(time, input(y, stream.filter().sizes.outputs)); })
      .def("cloud", [](Stream& stream, Index count) { return to_array(RowMatrix(stream.filter().cloud(count))); })
      .def("state",
           [](Stream& stream) {
             Archive::Entries entries;
             stream.transfer({entries, false});
             py::dict state;
             for (const auto& [name, values] : entries) state[py::str(name)] = to_array(RowMatrix(values));
             return state;
           })
      .def("restore",
           [](Stream& stream, const std::map<std::string, Array>& state) {
             Archive::Entries entries;
             for (const auto& [name, values] : state) {
               Archive::require(values.ndim() == 2, name);
               entries[name] = to_matrix(values);
             }
             stream.transfer({entries, true});
           })
      .def_property_readonly("extras", [](const Stream& stream) { return stream.filter().sizes.extras; })
      .def_property_readonly("time", &Stream::time)
      .def_property_readonly("log_likelihood", &Stream::log_likelihood);

  module.def(
      "run_filter",
      [](Stream& prior, const Timeline& timeline, const Array& y, const py::dict& arrays, std::optional<Index> lag,
         std::optional<const Asked*> asked, std::optional<std::vector<Array>> given, Index threads,
         std::optional<Index> most_work, const py::object& progress) {
        const Sizes& sizes = prior.filter().sizes;
        const Index series = y.ndim() == 3 ? y.shape(0) : 0, rows = series * timeline.saved;
        expect(rows > 0 && has_shape(y, {series, timeline.saved, sizes.outputs}), "a row of data a saved time");
        expect(timeline.inputs.cols() == sizes.inputs && threads > 0 && lag.value_or(0) >= 0, "a value for each input");
        expect(!given || given->empty() || std::ssize(*given) == series, "a script a series");
        std::vector<Script> scripts(given ? series : 0);
        for (std::size_t k = 0; given && k < given->size(); ++k) scripts[k] = {to_vector((*given)[k]), true};
        const Asked nothing;
        const Batches batches{series,
                              y.data(),
                              report_into(arrays, sizes, rows, *asked.value_or(&nothing)),
                              output(arrays["log_density"], rows),
                              lag,
                              scripts};
        std::string warning;
        Index work = 0;
        run_released(progress, [&](Monitor& monitor) {
          monitor.most_polls = most_work.value_or(monitor.most_polls);
          warning = run_batches(prior, timeline, batches, threads, monitor);
          work = monitor.polls;
        });
        py::list recorded;
        for (const Script& script : scripts) recorded.append(to_array(script.values));
        return std::tuple(warning, recorded, work);
      },
      "Returns a warning, a script a series, and the work. Given scripts are replayed, and an empty list records "
      "them.");

  bind_stream(module);
  bind_filter_plans(module);
}

}  // namespace driftwell
