#include "bindings/filters.hpp"

#include "filters/cloud.hpp"
#include "filters/driver.hpp"
#include "filters/ensemble/ensemble.hpp"
#include "filters/generalised/generalised.hpp"
#include "filters/particle/particle.hpp"

namespace driftwell {

namespace {

void check_cloud(const FilterSetup& setup, const Start& prior, Index size) {
  expect(size > 1 && size <= std::numeric_limits<std::int32_t>::max(), "at least two points");
  expect(prior.dim() == setup.system->dim(), "a prior of the system's size");
}

Localisation to_localisation(const ArrayOf<Index>& starts, const ArrayOf<Index>& outputs, const Array& weights,
                             const System& system) {
  Localisation made{to_vector(starts), to_vector(outputs), to_vector(weights)};
  if (made.starts.empty()) return made;
  expect(starts.size() == system.dim() + 1 && std::ranges::is_sorted(made.starts) && made.starts[0] == 0 &&
             made.starts.back() == outputs.size() && weights.size() == outputs.size(),
         "compressed rows, one a state");
  for (const Index output : made.outputs) expect(output >= 0 && output < system.outputs(), "outputs that exist");
  return made;
}

void check_generalised(const GeneralisedModel& model, const GeneralisedOptions& options, const Filter* companion) {
  const auto is_square = [](const Matrix& matrix, Index size) {
    return matrix.rows() == size && matrix.cols() == size;
  };
  expect(model.order > 0 && std::min(model.obs_order, model.cause_order) >= 0 &&
             std::max(model.obs_order, model.cause_order) <= model.order,
         "orders up to that of the state");
  expect(is_square(model.noise_cov, model.order) && is_square(model.obs_cov, model.obs_order + 1) &&
             is_square(model.cause_cov, model.cause_mean.size()),
         "covariances of those orders");
  expect(model.cause_mean.size() % (model.cause_order + 1) == 0 && model.causes() <= model.system.held(),
         "causes among the held values");
  expect(options.rate >= 0 && options.lookahead >= 0 && options.substeps > 0, "a rate, a window and a step");
  expect(!model.system.log_likelihood, "outputs");
  expect(companion || (options.rate > 0 && !options.calibrated), "a companion filter");
  if (!companion) return;
  const Sizes& sizes = companion->sizes;
  expect(sizes.dim == model.system.dim() && sizes.shown == sizes.dim + model.causes() &&
             sizes.outputs == model.system.outputs() && sizes.inputs == model.system.held() - model.causes(),
         "a companion for the same model");
}

}  // namespace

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
  module.attr("cloud_group") = Cloud::kGroup;

  local_class<Filter>(module, "Filter")
      .def("watch_clock",
           [](Filter& filter, const System& system, Index causes) {
             expect(causes >= 0 && system.held() - causes == filter.sizes.inputs, "the filter's own system");
             if (system.drift.uses(system.dim()) || system.noise.uses(system.dim()))
               filter.breakpoints.emplace(schedule_of(system, causes));
           })
      .def_property_readonly("extras", [](const Filter& filter) { return filter.sizes.extras; });

  local_class<FilterSetup>(module, "FilterSetup")
      .def(py::init([](System system, Index dim, Index shown, double dt, bool smoothing) {
        expect(0 < dim && dim <= shown && shown <= system.dim() && dt > 0, "shown states among the system's");
        return FilterSetup{std::make_shared<const System>(std::move(system)), dim, shown, dt, smoothing};
      }));

  module.def("kalman_filter",
             [](const FilterSetup& setup, const Array& mean, const Array& root, double r, double s, bool linearised) {
               const Index size = setup.system->dim();
               expect(mean.size() == size && has_shape(root, {size, size}), "a prior of the system's size");
               expect(!setup.system->log_likelihood, "outputs");
               return kalman_filter(setup, to_column(mean), to_matrix(root), r, s, linearised);
             });

  module.def("ensemble_filter",
             [](const FilterSetup& setup, const Start& prior, Index size, double r, double s, int update,
                double inflation, bool rotate, const Array& reference, const ArrayOf<Index>& starts,
                const ArrayOf<Index>& outputs, const Array& weights, std::uint64_t seed) {
               check_cloud(setup, prior, size);
               expect(reference.ndim() == 2 && reference.shape(1) == prior.dim(), "a reference of the system's size");
               expect(!setup.system->log_likelihood, "outputs");
               return ensemble_filter(setup, prior,
                                      {size, r, s, EnsembleUpdate(update), inflation, rotate, to_matrix(reference),
                                       to_localisation(starts, outputs, weights, *setup.system), seed});
             });

  module.def("particle_filter", [](const FilterSetup& setup, const Start& prior, Index size, std::uint64_t seed) {
    check_cloud(setup, prior, size);
    return particle_filter(setup, prior, size, seed);
  });

  module.def(
      "generalised_filter",
      [](System system, std::array<Index, 3> orders, bool exact, const Array& noise_cov, const Array& obs_cov,
         const Array& cause_mean, const Array& cause_cov, double rate, Index lookahead, Index substeps, double dt,
         int embedding, bool fehlberg, bool calibrated, bool keep_cov, const Array& mean, const Array& deviations,
         const Filter* companion) {
        expect(mean.size() == system.dim() && deviations.size() == system.dim(), "a prior of the system's size");
        GeneralisedModel model{std::move(system),
                               orders[0],
                               orders[1],
                               orders[2],
                               exact ? Flow::exact : Flow::local,
                               to_matrix(noise_cov),
                               to_matrix(obs_cov),
                               to_column(cause_mean),
                               to_matrix(cause_cov)};
        const auto samples = embedding < 2 ? std::optional(Embedding(embedding)) : std::nullopt;
        const GeneralisedOptions options{rate, lookahead, substeps, dt, samples, fehlberg, calibrated, keep_cov};
        check_generalised(model, options, companion);
        return generalised_filter(std::move(model), options, to_column(mean), to_column(deviations), companion);
      },
      "system"_a, "orders"_a, "exact"_a, "noise_cov"_a, "obs_cov"_a, "cause_mean"_a, "cause_cov"_a, "rate"_a,
      "lookahead"_a, "substeps"_a, "dt"_a, "embedding"_a, "fehlberg"_a, "calibrated"_a, "keep_cov"_a, "mean"_a,
      "deviations"_a, "companion"_a);

  module.def("run_filter", [](const Filter& prior, const Timeline& timeline, const Array& y, const py::dict& arrays,
                              bool smooth, Index threads, const py::object& progress) {
    const Index series = y.ndim() == 3 ? y.shape(0) : 0, rows = series * timeline.saved;
    expect(rows > 0 && has_shape(y, {series, timeline.saved, prior.sizes.outputs}), "a row of data a saved time");
    expect(timeline.inputs.cols() == prior.sizes.inputs && threads > 0, "an input for each held value");
    const Batches batches{series, y.data(), report_into(arrays, prior.sizes, rows),
                          output(arrays["log_density"], rows)};
    std::string warning;
    run_released(progress,
                 [&](Monitor& monitor) { warning = run_batches(prior, timeline, batches, smooth, threads, monitor); });
    return warning;
  });

  bind_stream(module);
  bind_grid_filter(module);
}

}  // namespace driftwell
