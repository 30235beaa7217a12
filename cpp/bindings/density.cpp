#include "bindings/density.hpp"

#include "density/evolve.hpp"
#include "density/replicator.hpp"
#include "density/resolution.hpp"
#include "density/summary.hpp"

namespace driftwell::density {
namespace {

py::tuple run_evolve(Stepper& stepper, const Array& start, const Timeline& timeline, double tol, double dt,
                     bool normalise, Index threads, const py::object& progress, const py::dict& out) {
  const History history{output(out["p"]),
                        output(out["mean"]),
                        output(out["cov"]),
                        output(out["log_survival"]),
                        output(out["log_growth"]),
                        output(out["lost"]),
                        output(out["loss_rate"]),
                        output(out["edge_mass"]),
                        output(out["spatial_error"]),
                        output(out["unresolved"])};
  Index steps = 0, implicit = 0;
  double advantage = 0;
  run_released(progress, [&](Monitor& monitor) {
    const bool dense = stepper.selection && stepper.selection->cost() > 1e5;
    Team team(dense ? threads : std::min(threads, stepper.grid.useful_threads()), monitor);
    const Population end = evolve(stepper, start.data(), timeline, {tol, 0, dt}, normalise, history, team);
    steps = end.explicit_steps + end.implicit_steps, implicit = end.implicit_steps, advantage = end.log_advantage;
  });
  return py::make_tuple(steps, implicit, advantage);
}

/// Runs `work(team, state)` on masses of the grid's shape, and returns the cells that it points to.
Array on_masses(Stepper& stepper, const Array& masses, const std::function<const double*(Team&, Buffer&)>& work) {
  const Grid& grid = stepper.grid;
  if (masses.size() != grid.cells()) throw std::logic_error("The masses do not fit the grid.");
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

Array rate(Stepper& stepper, const Array& masses, double t, const Array& held, bool adjoint) {
  Buffer out(stepper.grid.size + kLanes);
  return on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    stepper.mutation.update(team, t, held.data());
    stepper.mutation.apply(team, state.data(), adjoint ? Flux::adjoint : Flux::central, {out.data()});
    return out.data();
  });
}

Array growth(Stepper& stepper, const Array& masses, double t, const Array& held) {
  return on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    return stepper.selection.value().rates(team, t, held.data(), state.data());
  });
}

Array flow(Stepper& stepper, int axis, const Array& masses, double t, const Array& held) {
  Buffer out(stepper.grid.span);
  return on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    stepper.mutation.update(team, t, held.data());
    current(stepper.mutation, axis, state.data(), out.data());
    return out.data();
  });
}

/// The repaired masses with their mean, covariance, edge masses, and for each axis the resolution.
py::tuple describe(Stepper& stepper, const Array& masses) {
  const Grid& grid = stepper.grid;
  std::vector<double> mean(grid.dim), cov(grid.dim * grid.dim), edges(2 * grid.dim), found;
  const Array repaired = on_masses(stepper, masses, [&](Team& team, Buffer& state) {
    for (int k = 0; k < grid.dim; ++k) {
      const Resolution r = resolution(team, stepper.mutation, state.data(), k);
      found.insert(found.end(), {r.unresolved, r.error_rate, r.healing_rate});
    }
    repair(team, grid, state.data());
    moments(grid, state.data(), nullptr, mean.data(), cov.data());
    edge_masses(grid, state.data(), edges.data());
    return state.data();
  });
  return py::make_tuple(repaired, to_array(mean), to_array(cov), to_array(edges), to_array(found));
}

void bind(py::module_& module) {
  local_class<Stepper>(module, "DensityStepper")
      .def(py::init([](const AxisList& axes, const System& system, const Function* fitness) {
        return std::make_unique<Stepper>(to_grid(axes), system, fitness);
      }))
      .def_property_readonly("moves", [](const Stepper& stepper) { return !stepper.mutation.is_zero(); })
      .def("evolve", run_evolve)
      .def("rate", rate, "masses"_a, "t"_a, "held"_a, "adjoint"_a = false)
      .def("growth", growth)
      .def("current", flow)
      .def("describe", describe)
      .def("fitted_rates", [](const Stepper& stepper, int axis) {
        Array rates({Index(2), stepper.grid.cells()});
        fitted_rates(stepper.mutation, axis, rates.mutable_data(0), rates.mutable_data(1));
        return rates;
      });

  module.def("replicate", [](const Array& payoff, const Array& inheritance, const Array& rates, const Array& start,
                             const Array& times, double tol, const py::object& progress) {
    const Game game{to_matrix(payoff), to_matrix(inheritance), to_matrix(rates)};
    const std::vector<double> saved = to_vector(times);
    Array shares({times.size(), start.size()}), log_growth(times.size());
    double *x = shares.mutable_data(), *growth = log_growth.mutable_data();
    run_released(progress, [&](Monitor& monitor) { replicate(game, start.data(), saved, tol, x, growth, monitor); });
    return py::make_tuple(shares, log_growth);
  });
}

}  // namespace
}  // namespace driftwell::density

void driftwell::bind_density(py::module_& module) { density::bind(module); }
