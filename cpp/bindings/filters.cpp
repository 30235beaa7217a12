#include "bindings/filters.hpp"

#include "filters/driver.hpp"
#include "filters/ensemble.hpp"
#include "filters/generalised.hpp"
#include "filters/particle.hpp"

namespace driftwell {

Report report_into(const py::dict& arrays) {
  const auto array = [&](const char* name) { return arrays.contains(name) ? output(arrays[name]) : nullptr; };
  return {array("mean"),          array("std"),           array("cov"),   array("predicted"),
          array("predicted_var"), array("predicted_cov"), array("extras")};
}

void bind_filters(py::module_& module) {
  local_class<Filter>(module, "Filter")
      .def("watch_clock",
           [](Filter& filter, const System& system, Index causes) {
             if (system.drift.uses(system.dim()) || system.noise.uses(system.dim()))
               filter.landmarks.emplace(schedule_of(system, causes));
           })
      .def_property_readonly("extras", [](const Filter& filter) { return filter.sizes.extras; });

  local_class<FilterSetup>(module, "FilterSetup")
      .def(py::init([](System system, Index dim, Index shown, double dt, bool smoothing) {
        return FilterSetup{std::make_shared<const System>(std::move(system)), dim, shown, dt, smoothing};
      }));

  module.def("kalman_filter",
             [](const FilterSetup& setup, const Array& mean, const Array& root, double r, double s, bool linearised) {
               return kalman_filter(setup, to_matrix(mean), to_matrix(root), r, s, linearised);
             });

  module.def("ensemble_filter",
             [](const FilterSetup& setup, const Start& prior, Index size, double r, double s, int update,
                double inflation, bool rotate, const Array& reference, const ArrayOf<Index>& starts,
                const ArrayOf<Index>& outputs, const Array& weights, std::uint64_t seed) {
               return ensemble_filter(setup, prior,
                                      {size,
                                       r,
                                       s,
                                       EnsembleUpdate(update),
                                       inflation,
                                       rotate,
                                       to_matrix(reference),
                                       {to_vector(starts), to_vector(outputs), to_vector(weights)},
                                       seed});
             });

  module.def("particle_filter", particle_filter);

  module.def(
      "generalised_filter",
      [](System system, std::array<Index, 3> orders, bool exact, const Array& noise_cov, const Array& obs_cov,
         const Array& cause_mean, const Array& cause_cov, double rate, Index lookahead, Index substeps, double dt,
         int embedding, bool fehlberg, bool calibrated, bool keep_cov, const Array& mean, const Array& deviations,
         const Filter* companion) {
        return generalised_filter(
            {std::move(system), orders[0], orders[1], orders[2], exact ? Flow::exact : Flow::local,
             to_matrix(noise_cov), to_matrix(obs_cov), to_matrix(cause_mean), to_matrix(cause_cov)},
            {rate, lookahead, substeps, dt, embedding < 2 ? std::optional(Embedding(embedding)) : std::nullopt,
             fehlberg, calibrated, keep_cov},
            to_matrix(mean), to_matrix(deviations), companion);
      },
      "system"_a, "orders"_a, "exact"_a, "noise_cov"_a, "obs_cov"_a, "cause_mean"_a, "cause_cov"_a, "rate"_a,
      "lookahead"_a, "substeps"_a, "dt"_a, "embedding"_a, "fehlberg"_a, "calibrated"_a, "keep_cov"_a, "mean"_a,
      "deviations"_a, "companion"_a);

  module.def("run_filter", [](const Filter& prior, const Timeline& timeline, const Array& y, const py::dict& arrays,
                              bool smooth, Index threads, const py::object& progress) {
    const Batches batches{y.shape(0), y.data(), report_into(arrays), output(arrays["log_density"])};
    std::string doubt;
    run_released(progress,
                 [&](Monitor& monitor) { doubt = run_batches(prior, timeline, batches, smooth, threads, monitor); });
    return doubt;
  });

  bind_stream(module);
  bind_grid_filter(module);
}

}  // namespace driftwell
