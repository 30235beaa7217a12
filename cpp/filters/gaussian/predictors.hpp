/// How a Gaussian belief moves through time.
#pragma once

#include "filters/filter.hpp"
#include "filters/gaussian/sigma_points.hpp"
#include "filters/roots.hpp"

namespace driftwell {

class Predictor {
 public:
  virtual ~Predictor() = default;
  virtual std::unique_ptr<Predictor> clone() const = 0;
  virtual void load(Params params) = 0;
  virtual void transfer(Archive) {}

  /// If the move is the same linear map as the last one, applies it to the mean alone and returns true.
  virtual bool repeat(double, double, const double*, Vector&) { return false; }
  /// Makes the image the belief, which has reached that time.
  using Absorb = std::function<void(double time)>;
  /// Maps the belief to `to`, in pieces over each of which one Gaussian approximation holds.
  virtual void advance(double from, double to, const double* u, const Belief& belief, Image& image, Pacer& pacer,
                       const Absorb& absorb) = 0;
  /// What that image makes of other rows of a root, if the map is linear.
  virtual Matrix carried(const Matrix&) {
    throw std::invalid_argument("A diffuse start needs a drift that does not depend on t. Give that part as an input.");
  }
  /// The triangular root of the image that `advance` has just made.
  virtual void take_root(const Image& image, Triangulariser& triangulariser, Matrix& root) {
    StridedRows stack = triangulariser.stack(image.slope.rows() + image.rest.rows(), image.slope.cols());
    stack.topRows(image.slope.rows()) = image.slope;
    stack.bottomRows(image.rest.rows()) = image.rest;
    root = triangulariser.reduce();
  }

  /// Where it records or replays the ends of its pieces, unless it is null.
  Script* script = nullptr;
};

/// Exact, for a drift that is affine in the state, additive noise, and neither changing with time.
bool has_exact_transition(Terms& terms);
std::unique_ptr<Predictor> exact_predictor(Terms& terms);

/// Of x <- `next` + G w, once in each `period`, or once at an instant if that is zero. `noise` holds G row by row. It
/// is exact if `next` is affine.
std::unique_ptr<Predictor> map_predictor(std::shared_ptr<const System> system, Terms& terms, const Exprs& next,
                                         const Exprs& noise, double period, bool linearised);

/// By sigma points, or by the derivative of the flow. `dim` counts the states that are the model's own.
std::unique_ptr<Predictor> nonlinear_predictor(std::shared_ptr<const System> system, Index dim, bool linearised,
                                               double dt);

}  // namespace driftwell
