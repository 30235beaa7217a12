#pragma once

#include "filters/gaussian/predictors.hpp"

namespace driftwell {

/// It starts from a mean and a root of the covariance.
using KalmanPlan = FilterPlan<Vector, Matrix>;

/// The square-root Kalman filter of the (r, s) family, with a Rauch-Tung-Striebel smoother.
KalmanPlan kalman_plan(const FilterSetup& setup, double r, double s, bool linearised);

}  // namespace driftwell
