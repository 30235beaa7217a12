#include "bindings/filters.hpp"
#include "filters/driver.hpp"

namespace driftwell {
namespace {

/// Below this many nanoseconds a row, releasing the GIL would be most of the work.
constexpr double kQuickUpdate = 2000;
constexpr const char* kCovNotKept = "Above 32 states only std is kept. Pass full_cov=True to keep cov.";

/// One row's results. They become arrays only if they are asked for, since that costs more than a small update.
struct Estimate {
  Sizes sizes;
  bool has_cov;
  double time = 0, log_density = 0;
  std::vector<double> values = std::vector<double>(2 * (sizes.shown + sizes.outputs) + has_cov * sizes.dim * sizes.dim);

  Report report() {
    double *const mean = values.data(), *const predicted = mean + 2 * sizes.shown;
    return {mean, mean + sizes.shown, has_cov ? predicted + 2 * sizes.outputs : nullptr, predicted,
            predicted + sizes.outputs};
  }
};

py::tuple estimate_state(const Estimate& row) {
  return py::make_tuple(row.sizes.dim, row.sizes.shown, row.sizes.outputs, row.has_cov, row.time, row.log_density,
                        to_array(row.values));
}

Estimate estimate_from_state(const py::tuple& state) {
  const auto [dim, shown, outputs, has_cov, time, log_density, values] =
      state.cast<std::tuple<Index, Index, Index, bool, double, double, Array>>();
  expect(0 < dim && dim <= shown && 0 < outputs && std::max(shown, outputs) < values.size(), "an undamaged estimate");
  Estimate row{{dim, shown, outputs}, has_cov, time, log_density};
  std::copy_n(input(values, std::ssize(row.values)), row.values.size(), row.values.begin());
  return row;
}

class Online {
 public:
  Online(Stream& stream, bool full_cov, Index threads, py::object warn)
      : stream_(stream), full_cov_(full_cov), threads_(threads), warn_(std::move(warn)) {}

  /// Returns None, having done nothing, unless `t` is a number and `y` a plain row of floats.
  py::object update(py::handle t, py::handle y, py::handle inputs) {
    const Filter& filter = stream_.filter();
    if (!PyFloat_Check(t.ptr()) && !PyLong_Check(t.ptr())) return py::none();
    if (!read_row(y, filter.sizes.outputs)) return py::none();
    const double time = t.cast<double>();
    const double* u = inputs.is_none() ? nullptr : output(inputs, filter.sizes.inputs);
    const BusyGuard turn(busy_);
    stream_.check(time, row_.data());
    Estimate estimate{filter.sizes, full_cov_, time};
    const auto work = [&](Monitor& monitor, Index threads) {
      Team team(threads, monitor);
      Pacer pacer(monitor);
      stream_.advance(time, u, {team, pacer});
      estimate.log_density = stream_.update(row_.data(), estimate.report(), {team, pacer});
    };
    if (filter.cost < kQuickUpdate) {
      work(idle_, 1);
    } else {
      run_released(py::none(), [&](Monitor& monitor) { work(monitor, threads_); });
    }
    double* predicted = estimate.report().predicted;
    for (Index k = 0; k < filter.sizes.outputs; ++k) predicted[k] = wrapped(row_[k] - predicted[k], filter.periods[k]);
    py::object result = py::cast(std::move(estimate));
    if (!filter.warning.empty()) warn_(py::make_tuple(std::exchange(stream_.filter().warning, "")));
    return result;
  }

  /// Moves through knots that have no row, if `y` could be taken at the last.
  void run_through(const Timeline& timeline, const Array& y) {
    const BusyGuard turn(busy_);
    const Sizes& sizes = stream_.filter().sizes;
    expect(timeline.inputs.cols() == sizes.inputs && timeline.saved == 0, "a value for each input, and no row");
    stream_.check(timeline.knots.back(), input(y, sizes.outputs));
    run_released(py::none(), [&](Monitor& monitor) {
      Team team(threads_, monitor);
      Pacer pacer(monitor);
      stream_.run(timeline, nullptr, {}, nullptr, {team, pacer}, 0);
    });
  }

  py::object while_idle(const py::object& read) {
    const BusyGuard turn(busy_);
    return call_python(read, py::cast(stream_, py::return_value_policy::reference));
  }

 private:
  struct BusyGuard {
    explicit BusyGuard(bool& busy) : busy(busy) {
      if (std::exchange(busy, true))
        throw std::runtime_error("This OnlineFilter is busy. Use it from one thread at a time.");
    }
    ~BusyGuard() { busy = false; }
    bool& busy;
  };

  bool read_row(py::handle y, Index outputs) {
    if (busy_) return true;
    row_.resize(outputs);
    if (PyFloat_Check(y.ptr())) return outputs == 1 && (row_[0] = PyFloat_AS_DOUBLE(y.ptr()), true);
    if (PyList_CheckExact(y.ptr()) || PyTuple_CheckExact(y.ptr())) {
      if (PySequence_Fast_GET_SIZE(y.ptr()) != outputs) return false;
      for (Index k = 0; k < outputs; ++k) {
        PyObject* entry = PySequence_Fast_GET_ITEM(y.ptr(), k);
        if (!PyFloat_Check(entry)) return false;
        row_[k] = PyFloat_AS_DOUBLE(entry);
      }
      return true;
    }
    if (!py::type::handle_of(y).is(plain_array_)) return false;
    const auto array = py::reinterpret_borrow<py::array>(y);
    if (!array.dtype().is(doubles_) || array.ndim() != 1 || array.size() != outputs) return false;
    for (Index k = 0; k < outputs; ++k)
      std::memcpy(&row_[k], static_cast<const char*>(array.data()) + k * array.strides()[0], 8);
    return true;
  }

  Stream& stream_;
  bool full_cov_, busy_ = false;
  Index threads_;
  /// Takes a tuple of warnings.
  py::object warn_;
  Monitor idle_;
  std::vector<double> row_;
  py::object plain_array_ = py::module_::import("numpy").attr("ndarray"), doubles_ = py::dtype::of<double>();
};

}  // namespace

void bind_stream(py::module_& module) {
  module.attr("cov_not_kept") = kCovNotKept;
  local_class<Estimate>(module, "Estimate")
      .def("state", estimate_state)
      .def_static("from_state", estimate_from_state)
      .def_readonly("t", &Estimate::time)
      .def_readonly("log_density", &Estimate::log_density)
      .def_property_readonly("mean", [](Estimate& row) { return Array(row.sizes.dim, row.report().mean); })
      .def_property_readonly("std", [](Estimate& row) { return Array(row.sizes.dim, row.report().std); })
      .def_property_readonly("cov",
                             [](Estimate& row) {
                               if (!row.has_cov) throw py::attribute_error(kCovNotKept);
                               return Array({row.sizes.dim, row.sizes.dim}, row.report().cov);
                             })
      .def_property_readonly(
          "cause_mean",
          [](Estimate& row) { return Array(row.sizes.shown - row.sizes.dim, row.report().mean + row.sizes.dim); })
      .def_property_readonly(
          "cause_std",
          [](Estimate& row) { return Array(row.sizes.shown - row.sizes.dim, row.report().std + row.sizes.dim); })
      .def_property_readonly("innovations",
                             [](Estimate& row) { return Array(row.sizes.outputs, row.report().predicted); })
      .def_property_readonly("innovation_var",
                             [](Estimate& row) { return Array(row.sizes.outputs, row.report().predicted_var); })
      .def("__repr__", [](const py::object& row) {
        return py::str("Estimate(t={:g}, mean={}, std={})").format(row.attr("t"), row.attr("mean"), row.attr("std"));
      });

  local_class<Online>(module, "Online")
      .def(py::init<Stream&, bool, Index, py::object>(), py::keep_alive<1, 2>())
      .def("update", &Online::update)
      .def("run_through", &Online::run_through)
      .def("while_idle", &Online::while_idle,
           "Calls a function of the stream, which no other thread may move meanwhile.");
}

}  // namespace driftwell
