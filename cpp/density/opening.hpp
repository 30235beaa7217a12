/// Carries a start that is narrower than a cell until the grid can hold it.
///
/// Sharing a point among centres adds variance, which is an error of second order, and which an unstable drift
/// magnifies. Over so short a distance the model is nearly linear, so the density is instead taken as Gaussian, and its
/// moments follow their equations by Gauss-Hermite cubature.
#pragma once

#include "density/plan.hpp"
#include "model/timeline.hpp"

namespace driftwell::density {

struct Opening {
  /// For each saved time before the end, and then for the end: the mean, the covariance and the log growth.
  RowMatrix moments;
  /// When it ended, and the first knot whose events and row are still to come.
  double time;
  Index knot;
  /// An estimate of the L1 error from taking the density as Gaussian.
  double error;
};

/// It ends once the grid would do better, or the density nears a wall or meets an event that draws.
Opening open(const Plan& plan, Params params, const Vector& mean, const Matrix& cov, const Timeline& timeline,
             double tol, Monitor& monitor);

}  // namespace driftwell::density
