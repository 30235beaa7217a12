/// Each method's plan. Calling one with the parameters and a prior gives a filter.
#include "bindings/density.hpp"
#include "bindings/filters.hpp"
#include "filters/cloud.hpp"
#include "filters/ensemble/ensemble.hpp"
#include "filters/gaussian/kalman.hpp"
#include "filters/generalised/generalised.hpp"
#include "filters/generalised/memory.hpp"
#include "filters/grid/grid.hpp"
#include "filters/mixture/extension.hpp"
#include "filters/mixture/mixture.hpp"
#include "filters/particle/particle.hpp"

namespace driftwell {
namespace {

/// A plan, with what its arguments are checked against.
template <class Shape, class... Prior>
struct Checked {
  Shape shape;
  FilterPlan<Prior...> start;
};

Sizes cloud_sizes(const FilterSetup& setup, Index size) {
  expect(size > 1 && size <= std::numeric_limits<std::int32_t>::max(), "at least two points");
  return {setup.system->dim(), setup.shown, setup.system->outputs()};
}

using CompressedRows = std::tuple<ArrayOf<Index>, ArrayOf<Index>, Array>;

Taper to_taper(const CompressedRows& given, Index rows, Index columns) {
  Taper made{to_vector(std::get<0>(given)), to_vector(std::get<1>(given)), to_vector(std::get<2>(given))};
  expect(std::ssize(made.starts) == rows + 1 && std::ranges::is_sorted(made.starts) && made.starts[0] == 0 &&
             made.starts.back() == std::ssize(made.neighbours) && made.weights.size() == made.neighbours.size(),
         "compressed rows, one a point");
  for (const Index neighbour : made.neighbours) expect(neighbour >= 0 && neighbour < columns, "neighbours that exist");
  return made;
}

void expect_known_resets(const System& system) {
  expect(!system.jumps.are_random() && !system.jumps.are_unscheduled(), "resets at known times");
}

void bind_mixture(py::module_& module) {
  using Plan = Checked<Index, Start>;
  module.attr("all_bent") = mixture::kAllBent;
  local_class<Plan>(module, "MixturePlan")
      .def(py::init([](const FilterSetup& setup, double tol, Index budget, bool gives_up) {
        expect_known_resets(*setup.system);
        expect(tol > 0 && budget >= 0, "a tolerance and a budget");
        return Plan{setup.system->dim(), mixture_plan(setup, {tol, budget, gives_up})};
      }))
      .def("__call__", [](const Plan& plan, const Array& params, const Start& prior) {
        expect(prior.dim() == plan.shape, "a prior of the system's size");
        return plan.start(to_span(params), prior);
      });
}

void bind_kalman(py::module_& module) {
  using Plan = Checked<Index, Vector, Matrix, std::vector<Index>>;
  local_class<Plan>(module, "KalmanPlan")
      .def(py::init([](const FilterSetup& setup, double r, double s, bool linearised, double gate) {
        expect(setup.system->observe.results() > 0, "outputs");
        expect_known_resets(*setup.system);
        return Plan{setup.system->dim(), kalman_plan(setup, r, s, linearised, gate)};
      }))
      .def("__call__", [](const Plan& plan, const Array& params, const Array& mean, const Array& factor,
                          const std::vector<Index>& diffuse) {
        for (const Index state : diffuse) expect(state >= 0 && state < plan.shape, "diffuse states among the system's");
        expect(mean.size() == plan.shape &&
                   (has_shape(factor, {plan.shape}) || has_shape(factor, {plan.shape, plan.shape})),
               "a prior of the system's size");
        const Matrix root =
            factor.ndim() == 1 ? Matrix(to_column(factor).asDiagonal()) : Matrix(to_matrix(factor).transpose());
        return plan.start(to_span(params), to_column(mean), root, diffuse);
      });
}

void bind_ensemble(py::module_& module) {
  using Plan = Checked<Sizes, Start, EnsembleOptions>;
  local_class<Plan>(module, "EnsemblePlan")
      .def(py::init([](const FilterSetup& setup, Index size) {
        expect(setup.system->observe.results() > 0, "outputs");
        return Plan{cloud_sizes(setup, size), ensemble_plan(setup, size)};
      }))
      .def("__call__", [](const Plan& plan, const Array& params, const Start& prior, double r, double s,
                          const std::string& update, double inflation, bool rotate, const Array& reference,
                          const std::vector<CompressedRows>& tapers, std::uint64_t seed) {
        expect(prior.dim() == plan.shape.dim, "a prior of the system's size");
        expect(reference.ndim() == 2 && reference.shape(1) == prior.dim(), "a reference of the system's size");
        const auto kind = named<EnsembleUpdate>(update, {"sqrt", "stochastic", "deterministic"});
        const Index dim = plan.shape.dim, outputs = plan.shape.outputs;
        Localisation localisation;
        if (!tapers.empty())
          localisation = {to_taper(tapers[0], dim, outputs), to_taper(tapers.at(1), outputs, outputs),
                          to_taper(tapers.at(2), dim, dim)};
        return plan.start(to_span(params), prior,
                          {r, s, kind, inflation, rotate, to_matrix(reference), localisation, seed});
      });
}

void bind_particle(py::module_& module) {
  using Plan = Checked<Sizes, Start, std::uint64_t>;
  module.attr("cloud_group") = Cloud::kGroup;
  local_class<Plan>(module, "ParticlePlan")
      .def(py::init([](const FilterSetup& setup, Index size, std::optional<double> jitter) {
        return Plan{cloud_sizes(setup, size), particle_plan(setup, size, jitter.value_or(kNaN))};
      }))
      .def("__call__", [](const Plan& plan, const Array& params, const Start& prior, std::uint64_t seed) {
        expect(prior.dim() == plan.shape.dim, "a prior of the system's size");
        return plan.start(to_span(params), prior, seed);
      });
}

void bind_grid(py::module_& module) {
  using Plan = Checked<Index, const double*>;
  local_class<Plan>(module, "GridPlan")
      .def(py::init([](const FilterSetup& setup, const AxisList& axes, double r, double s, double tol,
                       const std::vector<bool>& open, bool has_interface) {
        const density::Grid grid = to_grid(axes, *setup.system);
        expect(std::ssize(open) == 2 * grid.dim && setup.dim == grid.dim, "two walls an axis");
        return Plan{grid.cells() + grid.wall_cells(), grid_plan(setup, grid, {r, s, tol, open, has_interface})};
      }))
      .def("__call__", [](const Plan& plan, const Array& params, const Array& masses) {
        return plan.start(to_span(params), input(masses, plan.shape));
      });
}

void bind_memory(py::module_& module) {
  using Plan = Checked<Index, MemoryStart>;
  local_class<Plan>(module, "MemoryPlan")
      .def(py::init(
          [](const FilterSetup& setup, Index order, Index window, bool keep_cov, const std::optional<System>& white) {
            const System& system = *setup.system;
            expect(order > 0 && window > 0 && system.observe.results() > 0 && !system.jumps.step, "outputs and a flow");
            expect(!white || (white->dim() == setup.shown && white->outputs() == system.outputs() &&
                              white->count(Arg::params) <= system.count(Arg::params)),
                   "the same model with white noises");
            const auto shared = white ? std::make_shared<const System>(*white) : nullptr;
            return Plan{system.dim(), memory_plan(setup, {order, window, keep_cov, shared})};
          }))
      .def("__call__", [](const Plan& plan, const Array& params, const Array& mean, const Array& root, double reach) {
        expect(mean.size() == plan.shape && has_shape(root, {plan.shape, plan.shape}), "a prior of the system's size");
        return plan.start(to_span(params), {{to_column(mean), to_matrix(root)}, reach});
      });
}

struct GeneralisedShape {
  Sizes sizes;
  std::array<Index, 3> orders;
};

void check_start(const GeneralisedShape& shape, const GeneralisedStart& start) {
  const auto is_square = [](const Matrix& matrix, Index size) {
    return matrix.rows() == size && matrix.cols() == size;
  };
  const auto& [sizes, orders] = shape;
  const auto& [noise_cov, obs_cov, cause_mean, cause_cov] = start.noises;
  expect(start.mean.size() == sizes.dim && start.deviations.size() == sizes.dim, "a prior of the system's size");
  expect(cause_mean.size() == (orders[2] + 1) * (sizes.shown - sizes.dim), "a mean for each order of each cause");
  expect(
      is_square(noise_cov, orders[0]) && is_square(obs_cov, orders[1] + 1) && is_square(cause_cov, cause_mean.size()),
      "covariances of those orders");
}

void bind_generalised_filter(py::module_& module) {
  using Plan = Checked<GeneralisedShape, GeneralisedStart>;
  local_class<Plan>(module, "GeneralisedPlan")
      .def(py::init([](const System& system, std::array<Index, 3> orders, bool exact, double rate, Index lookahead,
                       Index substeps, double dt, const std::string& embedding, bool fehlberg, bool keep_cov) {
             const auto [order, obs_order, cause_order] = orders;
             expect(order > 0 && std::min(obs_order, cause_order) >= 0 && std::max(obs_order, cause_order) <= order,
                    "orders up to that of the state");
             expect(rate > 0 && lookahead >= 0 && substeps > 0, "a rate, a window and a step");
             expect(!system.log_likelihood && system.count(Arg::swept) == 0, "outputs, and no sweep");
             std::optional<Embedding> samples;
             if (embedding != "measured") samples = named<Embedding>(embedding, {"taylor", "differences"});
             const GeneralisedModel model{system, order, obs_order, cause_order, exact ? Flow::exact : Flow::local};
             const Sizes sizes{system.dim(), system.dim() + model.causes(), system.outputs(), 0,
                               system.count(Arg::inputs)};
             return Plan{{sizes, orders},
                         generalised_plan(model, {rate, lookahead, substeps, samples, fehlberg, keep_cov}, dt)};
           }),
           "system"_a, "orders"_a, "exact"_a, "rate"_a, "lookahead"_a, "substeps"_a, "dt"_a, "embedding"_a,
           "fehlberg"_a, "keep_cov"_a)
      .def(
          "__call__",
          [](const Plan& plan, const Array& params, const Array& noise_cov, const Array& obs_cov,
             const Array& cause_mean, const Array& cause_cov, const Array& mean, const Array& deviations) {
            const NoisePriors noises{to_matrix(noise_cov), to_matrix(obs_cov), to_column(cause_mean),
                                     to_matrix(cause_cov)};
            const GeneralisedStart start{noises, to_column(mean), to_column(deviations)};
            check_start(plan.shape, start);
            return plan.start(to_span(params), start);
          },
          "params"_a, "noise_cov"_a, "obs_cov"_a, "cause_mean"_a, "cause_cov"_a, "mean"_a, "deviations"_a);
}

}  // namespace

void bind_filter_plans(py::module_& module) {
  local_class<FilterSetup>(module, "FilterSetup")
      .def(py::init([](System system, Index dim, Index shown, double dt, bool smoothing) {
        expect(0 < dim && dim <= shown && shown <= system.dim() && dt > 0, "shown states among the system's");
        expect(system.count(Arg::swept) + system.count(Arg::signals) == 0, "a system driven by its inputs alone");
        return FilterSetup{std::make_shared<const System>(std::move(system)), dim, shown, dt, smoothing};
      }));
  bind_kalman(module);
  bind_mixture(module);
  bind_ensemble(module);
  bind_particle(module);
  bind_grid(module);
  bind_generalised_filter(module);
  bind_memory(module);
}

}  // namespace driftwell
