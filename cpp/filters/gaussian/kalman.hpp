#pragma once

#include "filters/gaussian/predictors.hpp"

namespace driftwell {

/// What the Kalman, ensemble and particle filters share. The system's state is the model's, then its unknown causes,
/// then whatever carries coloured noise.
struct FilterSetup {
  std::shared_ptr<const System> system;
  Index dim, shown;
  /// The largest step, or infinity.
  double dt;
  bool smoothing;
};

/// The square-root Kalman filter of the (r, s) family, with a Rauch-Tung-Striebel smoother.
std::unique_ptr<Filter> kalman_filter(const FilterSetup& setup, const Vector& mean, const Matrix& root, double r,
                                      double s, bool linearised);

}  // namespace driftwell
