#include "density/operator.hpp"

#include <algorithm>

#include "density/stencils.hpp"

namespace driftwell::density {

FokkerPlanckOperator::FokkerPlanckOperator(const Plan& plan, Params params)
    : grid(plan.grid), plan_(plan), params_(params.begin(), params.end()), lane_weights_(3 * kReach * grid.pitch) {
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

void FokkerPlanckOperator::average_drift(int k, Monitor& monitor, const double* inputs) {
  if (plan_.probes[k].changes()) return;
  averaged[k] = plan_.probes[k].find(grid, params_, 0, inputs, 0, monitor);
  // A field that is the same along an axis has one entry for many cells, so all are read before any is written.
  std::vector<double> means;
  for (const Feature& feature : averaged[k])
    means.push_back(drift(k).at(feature.place) + feature.above - feature.below);
  for (std::size_t j = 0; j < means.size(); ++j) {
    const Place& place = averaged[k][j].place;
    const double rate = diffusion(k, k).at(place) + std::abs(averaged[k][j].centre) / 2;
    if (cell_reach(grid.axes[k], place[k]) > 0 &&
        std::abs(averaged[k][j].above - averaged[k][j].below) < kHighestStep * rate)
      fields_[k].at(place) = means[j];
  }
}

void FokkerPlanckOperator::update(Team& team, double t, const double* inputs) {
  bool changed = false;
  for (Field& field : fields_) changed |= field.update(team, t, inputs);
  if (!changed) return;
  for (int k = 0; k < grid.dim && changes == 0; ++k) average_drift(k, team.monitor(), inputs);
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
