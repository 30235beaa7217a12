#pragma once

#include "model/system.hpp"

namespace driftwell {

struct Belief {
  Vector mean;
  /// Upper triangular.
  Matrix root;
};

/// A function of a belief, to second order: `mean`, plus what the belief's own sources of error become (`slope`, with a
/// row for each row of its root), plus errors that are independent of those (`rest`).
struct Image {
  Vector mean;
  Matrix slope, rest;
};

/// Sigma points lie this many deviations out, which gives each direction the fourth moment of a normal.
inline constexpr double kRadius = std::numbers::sqrt3;

/// The centre, then one point out along each row of the root, then one back along each. Returns each pair's radius.
///
/// A pair that would cross a bound is drawn in on both sides. Clipping one side would bias even a linear function.
Vector place_points(const Vector& mean, ConstMatrixRef root, const System& system, MatrixRef points);

/// From a function's values at those points. The covariance is taken about the centre's value, so it is never negative.
/// Curvature counts only as far as the points reached, so near a bound this tends to plain linearisation.
void summarise_points(ConstMatrixRef values, const Vector& radii, Image& image);

}  // namespace driftwell
