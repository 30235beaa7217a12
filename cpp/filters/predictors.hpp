/// How a Gaussian belief moves through time.
#pragma once

#include "filters/filter.hpp"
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

/// The centre, then one point out along each row of the root, then one back along each; all within the bounds.
void place_points(const Vector& mean, ConstMatrixRef root, const System& system, MatrixRef points);

/// From a function's values at those points. The covariance is taken about the centre's value, so it is never negative.
void summarise_points(ConstMatrixRef values, Image& image);

class Predictor {
 public:
  virtual ~Predictor() = default;
  virtual std::unique_ptr<Predictor> clone() const = 0;

  /// If the move is the same linear map as the last one, applies it to the mean alone and returns true.
  virtual bool repeat(double, double, const double*, Vector&) { return false; }
  /// Maps the belief towards `to`, as far as one Gaussian approximation holds, and returns the time reached.
  virtual double advance(double from, double to, const double* u, const Belief& belief, Image& image, Pacer& pacer) = 0;
};

/// Exact, for a drift that is affine in the state, additive noise, and neither changing with time.
bool has_exact_transition(Terms& terms);
std::unique_ptr<Predictor> exact_predictor(Terms& terms);

/// By sigma points, or by the derivative of the flow. `dim` counts the states that are the model's own.
std::unique_ptr<Predictor> nonlinear_predictor(std::shared_ptr<const System> system, Index dim, bool linearised,
                                               double dt);

}  // namespace driftwell
