#pragma once

#include "density/stepper.hpp"
#include "model/timeline.hpp"

namespace driftwell::density {

/// Where a run is saved, one row a saved time. The walls' arrays have two entries an axis.
struct History {
  double *p, *mean, *cov, *log_survival, *log_growth;
  /// `edge_mass` is the most that has lain beside each wall since the row before.
  double *lost, *loss_rate, *edge_mass;
  /// For each axis: the truncation and subgrid errors so far, and the mass in features too narrow for it.
  double *truncation, *subgrid, *unresolved;
};

/// Returns the population as it ends. `start` is as `DensityState::start` takes it. Without `normalise`, p and the
/// losses keep the growth from selection.
DensityState evolve(Stepper& stepper, const double* start, const Timeline& timeline, Settings settings, bool normalise,
                    const History& history, Team& team);

/// The three-point, exponentially fitted operator's rates of moving up and down along an axis, for each cell. At a
/// wall they are the rates of absorption.
void fitted_rates(const FokkerPlanckOperator& generator, int axis, double* up, double* down);

/// The probability current along an axis at each cell centre, in cells' masses a unit of time.
void current(const FokkerPlanckOperator& generator, int axis, const double* masses, double* out);

}  // namespace driftwell::density
