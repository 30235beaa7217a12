#include "bindings/common.hpp"
#include "model/start.hpp"
#include "model/system.hpp"
#include "model/timeline.hpp"

namespace driftwell {

void bind_model(py::module_& module) {
  module.attr("most_steps") = kMostSteps;

  local_class<Timeline>(module, "Timeline")
      .def(py::init([](const Array& knots, const ArrayOf<std::int64_t>& rows, const Array& inputs) {
        const auto release = [](const py::tuple* arrays) {
          const GilHeld gil;
          delete arrays;
        };
        return Timeline{{knots.data(), std::size_t(knots.size())},
                        {rows.data(), std::size_t(rows.size())},
                        {inputs.data(), inputs.shape(0), inputs.shape(1)},
                        std::shared_ptr<const py::tuple>(new py::tuple(py::make_tuple(knots, rows, inputs)), release)};
      }));

  local_class<Start>(module, "Start").def(py::init([](const Array& points, const Array& root) {
    return Start{to_matrix(points), to_matrix(root)};
  }));

  local_class<System>(module, "System")
      .def(py::init([](Function drift, Function noise, bool stratonovich, Function observe, Function obs_noise,
                       bool obs_white, std::optional<Function> log_likelihood, const Array& lower, const Array& upper,
                       const Array& periods) {
             return System{std::move(drift),          std::move(noise),     stratonovich,
                           std::move(observe),        std::move(obs_noise), obs_white,
                           std::move(log_likelihood), to_vector(lower),     to_vector(upper),
                           to_vector(periods)};
           }),
           "drift"_a, "noise"_a, "stratonovich"_a, "observe"_a, "obs_noise"_a, "obs_white"_a, "log_likelihood"_a,
           "lower"_a, "upper"_a, "periods"_a);
}

}  // namespace driftwell
