#include "bindings/density.hpp"

#include "density/evolve.hpp"
#include "density/replicator.hpp"
#include "density/resolution.hpp"
#include "density/summary.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell::density {
namespace {

py::tuple run_evolve(Stepper& stepper, const Array& start, const Timeline& timeline, double tol, double dt,
                     bool normalise, Index threads, const py::object& progress, const py::dict& out) {
  expect(timeline.inputs.cols() == stepper.plan->system.count(Arg::inputs), "a value for each input");
  const Index dim = stepper.grid.dim;
  const auto rows = [&](const char* name, Index size) { return output(out[name], timeline.saved * size); };
  const History history{rows("p", stepper.grid.cells()), rows("mean", dim),          rows("cov", dim * dim),
                        rows("log_survival", 1),         rows("log_growth", 1),      rows("lost", 2 * dim),
                        rows("loss_rate", 2 * dim),      rows("edge_mass", 2 * dim), rows("spatial_error", dim),
                        rows("unresolved", dim)};
  const double* const masses = input(start, stepper.grid.cells());
  Index steps = 0, implicit = 0;
  double advantage = 0;
  run_released(progress, [&](Monitor& monitor) {
    const bool dense = stepper.selection && stepper.selection->cost() > 1e5;
    Team team(dense ? threads : std::min(threads, stepper.grid.useful_threads()), monitor);
    const DensityState end = evolve(stepper, masses, timeline, {tol, 0, dt}, normalise, history, team);
    steps = end.explicit_steps + end.implicit_steps;
    implicit = end.implicit_steps;
    advantage = end.log_advantage;
  });
  return py::make_tuple(steps, implicit, advantage);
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
    stepper.generator.update(team, t, inputs_of(stepper, inputs));
    stepper.generator.apply(team, state.data(), adjoint ? Flux::adjoint : Flux::central, {out.data()});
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

/// The repaired masses with their mean, covariance, edge masses, and for each axis the resolution.
py::tuple describe(Stepper& stepper, const Array& masses) {
  const Grid& grid = stepper.grid;
  std::vector<double> mean(grid.dim), cov(grid.dim * grid.dim), edges(2 * grid.dim), found;
  const Array repaired = on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    for (int k = 0; k < grid.dim; ++k) {
      const Resolution r = resolution(team, stepper.generator, state.data(), k);
      found.insert(found.end(), {r.unresolved, r.error_rate, r.healing_rate});
    }
    repair(team, grid, state.data());
    moments(grid, state.data(), nullptr, mean.data(), cov.data());
    edge_masses(grid, state.data(), edges.data());
    return state.data();
  });
  return py::make_tuple(repaired, to_array(mean), to_array(cov), to_array(edges), to_array(found));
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
      .def(py::init([](const AxisList& axes, const System& system) {
        return std::make_shared<Plan>(to_grid(axes, system), system);
      }));
  local_class<Stepper>(module, "DensityStepper")
      .def(py::init([](const std::shared_ptr<Plan>& plan, const Array& params, const std::optional<Function>& fitness) {
        expect(plan && (!fitness || fitness->results() == 1), "a fitness that is one number");
        return std::make_unique<Stepper>(plan, to_span(params), fitness ? &*fitness : nullptr);
      }))
      .def_property_readonly("moves", [](const Stepper& stepper) { return !stepper.generator.is_zero(); })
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
