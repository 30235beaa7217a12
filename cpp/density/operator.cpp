#include "density/operator.hpp"

#include <algorithm>

#include "density/stencils.hpp"

namespace driftwell::density {

namespace {

/// Where the noise dies at a reflecting wall, the density may be infinite there, and its first cell holds far more than
/// its centre's value suggests. That cell gets the diffusion at which its mass leaves at just the drift's speed. For a
/// density that is flat at the wall, this is the centre's own value.
Expr with_degenerate_walls(Terms& terms, const Grid& grid, int k, Expr drift, Expr diffusion) {
  const Axis& axis = grid.axes[k];
  const Function function = terms.function({diffusion});
  if (!std::ranges::count(function.used(Arg::state), k)) return diffusion;
  Expr changed = diffusion;
  for (const int side : {0, 1}) {
    if (axis.walls[side] != Wall::reflecting) continue;
    Exprs at_wall = terms.x;
    at_wall[k] = terms.graph.constant(side ? axis.upper : axis.lower);
    const Expr beside = abs(terms.x[k] - at_wall[k]) < terms.graph.constant(axis.spacing());
    const Expr dies = terms.call(function, at_wall, terms.t)[0] < 1e-9 * diffusion;
    changed = where(beside * dies, max((side ? -0.5 : 0.5) / axis.spacing() * drift, terms.graph.zero()), changed);
  }
  return changed;
}

}  // namespace

Plan::Plan(Grid cells, System model) : grid(std::move(cells)), system(std::move(model)) {
  Terms terms(system);
  const Exprs x = terms.confined(terms.x), drift = terms.drift(x, terms.t);
  const std::vector<Gradient> noise = terms.diffusion(x, terms.t);
  const auto add = [&](Expr value, const char* name) {
    coefficients.emplace_back(terms.function({value}), name, true);
  };
  for (int k = 0; k < grid.dim; ++k) add(1 / grid.axes[k].spacing() * drift[k], "The drift");
  for (int k = 0; k < grid.dim; ++k) {
    for (int m = 0; m <= k; ++m) {
      Expr sum = terms.graph.zero();
      for (const Partial& a : noise[k]) {
        for (const Partial& b : noise[m]) {
          if (a.column == b.column)
            sum += (0.5 / grid.axes[k].spacing() * a.value) * (1 / grid.axes[m].spacing() * b.value);
        }
      }
      add(m == k && !system.noise.is_opaque() ? with_degenerate_walls(terms, grid, k, drift[k], sum) : sum,
          "The diffusion");
    }
  }
}

FokkerPlanckOperator::FokkerPlanckOperator(const Plan& plan, Params params)
    : grid(plan.grid), lane_weights_(3 * kReach * grid.pitch) {
  for (const Formula& formula : plan.coefficients) fields_.emplace_back(grid, formula, params);
  const Axis& axis = grid.axes[grid.last];
  for (int j = 0; j < kReach; ++j) {
    for (Index i = 0; i < grid.columns; ++i) {
      lane_weights_[j * grid.pitch + i] = kFaceValue[face_reach(axis, i + 1)][j];
      lane_weights_[(kReach + j) * grid.pitch + i] = kFaceSlope[face_reach(axis, i + 1)][j];
      lane_weights_[(2 * kReach + j) * grid.pitch + i] = cell_reach(axis, i) ? kCellSlope[cell_reach(axis, i)][j] : 0;
    }
  }
}

bool FokkerPlanckOperator::is_zero() const { return std::ranges::all_of(fields_, &Field::is_zero); }

bool FokkerPlanckOperator::depends_on_time() const { return std::ranges::any_of(fields_, &Field::depends_on_time); }

void FokkerPlanckOperator::update(Team& team, double t, const double* inputs) {
  bool changed = false;
  for (Field& field : fields_) changed |= field.update(team, t, inputs);
  if (!changed) return;
  ++changes;
  stable_steps_.clear();
  outline_.reset();
  dampers_.clear();
  for (Index row = 0; row < grid.rows; ++row) {
    const Place place = grid.place_of(row);
    for (int k = 0; k < grid.dim; ++k) {
      const Axis& axis = grid.axes[k];
      const auto is_damped = [&](Index face) { return face > 0 && std::min(face, axis.cells - face) <= kReach; };
      if (axis.is_periodic() || drift(k).is_zero() || (k < grid.last && !is_damped(place[k]))) continue;
      const bool along = k == grid.last;
      const double *a = drift(k).row(place), *d = diffusion(k, k).row(place);
      const Index step = along ? 1 : axis.stride * grid.pitch, field_step = along ? 1 : drift(k).stride(k);
      for (Index i = along; i < grid.columns; ++i) {
        if (along && !is_damped(i)) i = grid.columns - kReach;
        const double rate = wall_damping(0.5 * (a[i] + a[i - field_step]), d[i]);
        if (rate == 0) continue;
        const Index cell = row * grid.pitch + i;
        if (dampers_.empty() || dampers_.back().above - dampers_.back().below != step ||
            cell - dampers_.back().above >= kLanes)
          dampers_.push_back({cell - step, cell, {}});
        dampers_.back().rates[cell - dampers_.back().above] = rate;
      }
    }
  }
}

void FokkerPlanckOperator::damp(const double* state, const Target& target) const {
  for (const auto& [below, above, rates] : dampers_) {
    const Batch flux = target.factor * load(rates.data()) * (load(state + below) - load(state + above));
    const auto move = [below, above](double* masses, Batch amount) {
      store(masses + below, load(masses + below) - amount);
      store(masses + above, load(masses + above) + amount);
    };
    move(target.out, flux);
    if (target.sum) move(target.sum, target.weight * flux);
  }
}

}  // namespace driftwell::density
