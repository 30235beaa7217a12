#include "density/evolve.hpp"

#include "core/errors.hpp"
#include "density/resolution.hpp"
#include "density/stencils.hpp"
#include "density/summary.hpp"

namespace driftwell::density {
namespace {

/// The log of a survival that is gone, where every e-fold of it would cost steps.
constexpr double kLogGone = -70;

/// One cell, for work that is done once and need not be quick.
struct Cursor {
  Cursor(const Grid& grid, Index cell) : grid(grid), place(grid.place_of_cell(cell)) {}
  Cursor moved(int axis, Index shift) const {
    Cursor there = *this;
    there.place[axis] = grid.axes[axis].inside(place[axis] + shift);
    return there;
  }
  Index index() const { return grid.index_of(place); }
  double read(const Field& field) const { return field.at(place); }

  const Grid& grid;
  Place place;
};

}  // namespace

DensityState evolve(Stepper& stepper, const double* start, const Timeline& timeline, Settings settings, bool normalise,
                    const History& history, Team& team) {
  const Grid& grid = stepper.grid;
  const Index dim = grid.dim;
  DensityState density(grid);
  density.start(grid, start);
  settings.span = timeline.span();
  settings.absorbs_growth = !normalise && stepper.selection;
  if (stepper.generator.depends_on_time()) {
    settings.least_log_survival = kLogGone;
  } else if (stepper.selection) {
    settings.least_log_survival = -kInfinity;  // the survivors' growth is still wanted
  }
  stepper.begin(settings);
  const Jumps& jumps = stepper.plan->system.jumps;

  // Saving repairs a copy, so the saved times do not change the run.
  Buffer masses, rates(grid.absorbs() ? grid.size + kLanes : 0);
  for (Index knot = 0; knot < timeline.size(); ++knot) {
    const double t = timeline.knots[knot];
    if (knot > 0) stepper.advance(team, density, timeline.knots[knot - 1], t, timeline.inputs_at(knot - 1));
    for (const auto& due : timeline.due_at(knot)) stepper.fire(team, density, due.second, t, timeline.inputs_at(knot));
    const Index row = timeline.rows[knot];
    if (row < 0) continue;
    masses = density.state;
    repair(team, grid, masses.data());
    const double mass = std::exp(density.log_survival + (normalise ? 0 : density.log_growth));
    if (!std::isfinite(mass / grid.volume())) {
      throw NumericalError(t, "the population has grown by exp(" + to_text(density.log_growth) +
                                  "), which overflows. Leave normalise=True, and read the growth from log_growth.");
    }
    grid.unpack(masses.data(), mass / grid.volume(), history.p + row * grid.cells());
    moments(grid, masses.data(), nullptr, history.mean + row * dim, history.cov + row * dim * dim);
    history.log_survival[row] = density.log_survival;
    history.log_growth[row] = density.log_growth;
    density.note_edges(grid);
    std::copy_n(std::exchange(density.edge_mass, {}).begin(), 2 * dim, history.edge_mass + row * 2 * dim);
    wall_totals(grid, density.absorbed.data(), history.lost + row * 2 * dim);
    std::copy_n(density.truncation.begin(), dim, history.truncation + row * dim);
    std::copy_n(density.subgrid.by_axis.begin(), dim, history.subgrid + row * dim);
    if (mass == 0) continue;
    stepper.generator.update(team, t, timeline.inputs_at(knot));
    for (int k = 0; k < dim; ++k)
      history.unresolved[row * dim + k] = resolution(team, stepper.generator, masses.data(), k).unresolved;
    if (grid.absorbs()) {
      stepper.flow(team, t, timeline.inputs_at(knot), masses.data(), Flux::central, rates.data());
      scale(team, rates.data() + grid.span, grid.size - grid.span, mass);
      wall_totals(grid, rates.data() + grid.span, history.loss_rate + row * 2 * dim);
    }
    if (!jumps.totals.empty()) stepper.fire(team, density, std::ssize(jumps.events), t, timeline.inputs_at(knot));
    team.monitor().poll();
  }
  return density;
}

void fitted_rates(const FokkerPlanckOperator& generator, int k, double* up, double* down) {
  const Grid& grid = generator.grid;
  const Axis& axis = grid.axes[k];
  for (Index cell = 0; cell < grid.cells(); ++cell) {
    const Cursor cursor(grid, cell);
    const auto a = [&](Index shift) { return cursor.moved(k, shift).read(generator.drift(k)); };
    const auto d = [&](Index shift) { return cursor.moved(k, shift).read(generator.diffusion(k, k)); };
    for (const int side : {0, 1}) {
      const bool at_wall = !axis.is_periodic() && cursor.place[k] == side * (axis.cells - 1);
      (side ? up : down)[cell] = at_wall ? axis.absorbs(side) * escape_rate(side ? a(0) : -a(0), d(0))
                                         : exchange_rates(a(side - 1), a(side), d(side - 1), d(side))[1 - side];
    }
  }
}

void current(const FokkerPlanckOperator& generator, int k, const double* masses, double* out) {
  const Grid& grid = generator.grid;
  for (Index cell = 0; cell < grid.cells(); ++cell) {
    const Cursor cursor(grid, cell);
    double flow = cursor.read(generator.drift(k)) * masses[cursor.index()];
    for (int m = 0; m < grid.dim; ++m) {
      const auto q = [&](Index shift) {
        const Cursor there = cursor.moved(m, shift);
        return there.read(generator.diffusion(k, m)) * masses[there.index()];
      };
      const int reach = cell_reach(grid.axes[m], cursor.place[m]), in = cursor.place[m] == 0 ? 1 : -1;
      if (reach == 0) flow -= in * (2 * q(in) - 1.5 * q(0) - 0.5 * q(2 * in));
      for (int j = 0; j < reach; ++j) flow -= kCellSlope[reach][j] * (q(j + 1) - q(-j - 1));
    }
    out[cursor.index()] = flow;
  }
}

}  // namespace driftwell::density
