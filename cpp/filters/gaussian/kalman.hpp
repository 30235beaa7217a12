#pragma once

#include "filters/gaussian/predictors.hpp"

namespace driftwell {

/// It starts from a mean, a root of the covariance and the states that are diffuse.
using KalmanPlan = FilterPlan<Vector, Matrix, std::vector<Index>>;

/// The square-root Kalman filter of the (r, s) family, with a Rauch-Tung-Striebel smoother. With a finite `gate`, its
/// extra results say which entries it skipped.
KalmanPlan kalman_plan(const FilterSetup& setup, double r, double s, bool linearised, double gate);

}  // namespace driftwell
