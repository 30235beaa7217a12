#include "bindings/density.hpp"

#include "density/evolve.hpp"
#include "density/opening.hpp"
#include "density/replicator.hpp"
#include "density/resample.hpp"
#include "density/resolution.hpp"
#include "density/summary.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell::density {
namespace {

void check_timeline(const Timeline& timeline, const System& system) {
  expect(timeline.inputs.cols() == system.count(Arg::inputs), "a value for each input");
  for (const auto& [knot, event] : timeline.due)
    expect(event >= 0 && event < std::ssize(system.jumps.events), "known events");
}

/// Returns the counts of steps and of implicit ones, the log of the advantage, and the work.
py::tuple run_evolve(Stepper& stepper, const Array& start, const Timeline& timeline, double tol, double dt,
                     double most_work, bool normalise, Index threads, const py::object& progress, const py::dict& out) {
  check_timeline(timeline, stepper.plan->system);
  const Index dim = stepper.grid.dim;
  const auto rows = [&](const char* name, Index size) { return output(out[name], timeline.saved * size); };
  const History history{
      rows("p", stepper.grid.cells()), rows("mean", dim),     rows("cov", dim * dim),     rows("log_survival", 1),
      rows("log_growth", 1),           rows("lost", 2 * dim), rows("loss_rate", 2 * dim), rows("edge_mass", 2 * dim),
      rows("truncation", dim),         rows("subgrid", dim),  rows("unresolved", dim)};
  const double* const masses = input(start, stepper.grid.cells() + stepper.grid.wall_cells());
  Index steps = 0, implicit = 0;
  double advantage = 0;
  run_released(progress, [&](Monitor& monitor) {
    const bool dense = stepper.selection && stepper.selection->cost() > 1e5;
    Team team(dense ? threads : std::min(threads, stepper.grid.useful_threads()), monitor);
    const DensityState end = evolve(stepper, masses, timeline, {.tol = tol, .longest_step = dt, .most_work = most_work},
                                    normalise, history, team);
    steps = end.explicit_steps + end.implicit_steps;
    implicit = end.implicit_steps;
    advantage = end.log_advantage;
  });
  return py::make_tuple(steps, implicit, advantage);
}

py::tuple run_opening(const Plan& plan, const Array& params, const Array& mean, const Array& cov,
                      const Timeline& timeline, double tol) {
  check_timeline(timeline, plan.system);
  const Index dim = plan.grid.dim;
  expect(has_shape(mean, {dim}) && has_shape(cov, {dim, dim}), "a mean and a covariance");
  const Vector centre = to_column(mean);
  const Matrix spread = to_matrix(cov);
  Opening found;
  run_released(py::none(),
               [&](Monitor& monitor) { found = open(plan, to_span(params), centre, spread, timeline, tol, monitor); });
  return py::make_tuple(to_array(found.moments), found.time, found.knot, found.error);
}

/// Of an array of shape (outer, cells, inner).
Array resampled(const Array& masses, const AxisList::value_type& from, const AxisList::value_type& to) {
  const Axis source = to_axis(from), target = to_axis(to);
  expect(masses.ndim() == 3 && masses.shape(1) == source.cells && target.cells < 1e10, "a mass for each cell");
  Array out({masses.shape(0), target.cells, masses.shape(2)});
  double* const values = out.mutable_data();
  run_released(py::none(),
               [&](Monitor&) { resample(masses.data(), masses.shape(0), masses.shape(2), source, target, values); });
  return out;
}

/// The cells in which a function of the state has features, as rows of their place and its mean there.
Array cell_means(const AxisList& axes, const System& system, const Function& function, double size) {
  expect(function.layout == system.drift.layout && function.results() == 1 && !system.count(Arg::inputs), "one number");
  const Grid grid = to_grid(axes, system);
  Terms terms(system);
  const CellProbe probe(terms.function({terms.call(function, terms.x, terms.t)[0], terms.graph.zero()}));
  std::vector<Feature> features;
  run_released(py::none(), [&](Monitor& monitor) { features = probe.find(grid, {}, 0, nullptr, size, monitor); });
  RowMatrix rows(features.size(), grid.dim + 1);
  for (Index row = 0; const Feature& feature : features) {
    std::copy_n(feature.place.begin(), grid.dim, &rows(row, 0));
    rows(row++, grid.dim) = feature.centre + feature.above - feature.below;
  }
  return to_array(rows);
}

/// Runs `work(team, state)` on masses of the grid's shape, and returns the cells that it points to.
Array on_masses(Stepper& stepper, const Array& masses, const std::function<const double*(Team&, Buffer&)>& work) {
  const Grid& grid = stepper.grid;
  expect(masses.size() == grid.cells(), "a mass a cell");
  Array result(std::vector<py::ssize_t>(masses.shape(), masses.shape() + masses.ndim()));
  double* out = result.mutable_data();
  run_released(py::none(), [&](Monitor& monitor) {
    Team team(1, monitor);
    Buffer state(grid.size + kLanes);
    grid.pack(masses.data(), state.data());
    grid.unpack(work(team, state), 1, out);
  });
  return result;
}

const double* inputs_of(const Stepper& stepper, const Array& inputs) {
  return input(inputs, stepper.plan->system.count(Arg::inputs));
}

Array rate(Stepper& stepper, const Array& masses, double t, const Array& inputs, bool adjoint) {
  Buffer out(stepper.grid.size + kLanes);
  return on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    stepper.flow(team, t, inputs_of(stepper, inputs), state.data(), adjoint ? Flux::adjoint : Flux::central,
                 out.data());
    return out.data();
  });
}

Array growth(Stepper& stepper, const Array& masses, double t, const Array& inputs) {
  return on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    return stepper.selection.value().rates(team, t, inputs_of(stepper, inputs), state.data());
  });
}

Array flow(Stepper& stepper, int axis, const Array& masses, double t, const Array& inputs) {
  expect(axis >= 0 && axis < stepper.grid.dim, "an axis of the grid");
  Buffer out(stepper.grid.span);
  return on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    stepper.generator.update(team, t, inputs_of(stepper, inputs));
    current(stepper.generator, axis, state.data(), out.data());
    return out.data();
  });
}

/// The repaired masses of a stationary density, with their mean, covariance and edge masses, and for each axis the
/// unresolved mass and the subgrid error.
py::tuple describe(Stepper& stepper, const Array& masses, const Array& inputs, double relaxation) {
  const Grid& grid = stepper.grid;
  std::vector<double> mean(grid.dim), cov(grid.dim * grid.dim), edges(2 * grid.dim), unresolved, hidden;
  const Array repaired = on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    stepper.generator.update(team, 0, inputs_of(stepper, inputs));
    for (int k = 0; k < grid.dim; ++k)
      unresolved.push_back(resolution(team, stepper.generator, state.data(), k).unresolved);
    repair(team, grid, state.data());
    moments(grid, state.data(), nullptr, mean.data(), cov.data());
    edge_masses(grid, state.data(), edges.data());
    // What the walls absorb has come from inside, so every feature on the way to one matters in full.
    Buffer atoms(grid.size - grid.span);
    grid.for_atoms([&](Index i, int, int, const Place&) { atoms[i - grid.span] = 0.5 / double(grid.wall_cells()); });
    SubgridError error;
    stepper.subgrid.inspect(stepper.generator, state.data(), 1, atoms.data(), 0, relaxation, relaxation, inputs.data(),
                            team.monitor(), error);
    hidden.assign(error.by_axis.begin(), error.by_axis.begin() + grid.dim);
    return state.data();
  });
  return py::make_tuple(repaired, to_array(mean), to_array(cov), to_array(edges), to_array(unresolved),
                        to_array(hidden));
}

/// Solves dy/dt = rate((t, y)) by one step of the classical method from each time to the next.
Array follow(const py::object& rate, const Array& start, const Array& times) {
  const Index size = start.size();
  Monitor monitor;
  Team alone(1, monitor);
  Workspace work(round_up(size, kLanes));
  Buffer y(work.size);
  std::copy_n(start.data(), size, y.data());
  const Rate slope = [&](double t, const double* at, double* out) {
    std::copy_n(input(Array(call_python(rate, py::make_tuple(t, Array(size, at)))), size), size, out);
  };
  for (Index k = 1; k < times.size(); ++k) {
    const double t = times.data()[k - 1];
    runge_kutta_step<tableau_id("rk4")>(alone, slope, t, times.data()[k] - t, y.data(), work);
    y.swap(work[0]);
  }
  return Array(size, y.data());
}

void bind(py::module_& module) {
  local_class<Plan, std::shared_ptr<Plan>>(module, "DensityPlan")
      .def(py::init([](const AxisList& axes, const System& system, const std::optional<Function>& fitness,
                       bool has_interface) {
        expect(!fitness ||
                   (fitness->results() == 1 && fitness->layout == system.drift.layout.with(Arg::data, system.dim())),
               "a fitness of two traits");
        return std::make_shared<Plan>(to_grid(axes, system), system, fitness, has_interface);
      }))
      .def("open", run_opening);
  local_class<Stepper>(module, "DensityStepper")
      .def(py::init([](const std::shared_ptr<Plan>& plan, const Array& params) {
        expect(bool(plan), "a plan");
        return std::make_unique<Stepper>(plan, to_span(params));
      }))
      .def_property_readonly("work", &Stepper::work)
      .def("evolve", run_evolve)
      .def("rate", rate, "masses"_a, "t"_a, "inputs"_a, "adjoint"_a = false)
      .def("growth", growth)
      .def("current", flow)
      .def("describe", describe)
      .def("fitted_rates", [](const Stepper& stepper, int axis) {
        expect(axis >= 0 && axis < stepper.grid.dim, "an axis of the grid");
        Array rates({Index(2), stepper.grid.cells()});
        fitted_rates(stepper.generator, axis, rates.mutable_data(0), rates.mutable_data(1));
        return rates;
      });

  module.def("drift_and_diffusion", [](const System& system) {
    Terms terms(system);
    return terms.function(drift_and_diffusion(terms, terms.x));
  });
  module.def("resample", resampled);
  module.def("cell_means", cell_means);
  module.def("follow", follow);
  module.def("replicate", [](const Array& payoff, const Array& inheritance, const Array& rates, const Array& start,
                             const Array& times, double tol, const py::object& progress) {
    const Game game{to_matrix(payoff), to_matrix(inheritance), to_matrix(rates)};
    const Index n = start.size();
    expect(n > 0 && has_shape(payoff, {n, n}), "a payoff for each pair of traits");
    for (const Array& mutation : {inheritance, rates})
      expect(mutation.size() == 0 || has_shape(mutation, {n, n}), "a mutation for each pair of traits");
    const std::vector<double> saved = to_vector(times);
    expect(!saved.empty() && to_column(times).allFinite(), "finite times");
    Array shares({times.size(), start.size()}), log_growth(times.size());
    double *x = shares.mutable_data(), *growth = log_growth.mutable_data();
    run_released(progress, [&](Monitor& monitor) { replicate(game, start.data(), saved, tol, x, growth, monitor); });
    return py::make_tuple(shares, log_growth);
  });
}

}  // namespace
}  // namespace driftwell::density

void driftwell::bind_density(py::module_& module) { density::bind(module); }
