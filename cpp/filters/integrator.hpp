#pragma once

#include "paths/block_stepper.hpp"
#include "paths/steps.hpp"
#include "stepping/integrate.hpp"

namespace driftwell {

/// Moves a few points together, by steps that are checked. The error is measured against the points' own spread, since
/// that is all the accuracy that a filter can use.
class Integrator {
 public:
  /// `largest` bounds the step, and is the step if `tolerance` is zero. Any noise comes from a fixed stream.
  /// A system without noise needs no `method`. With `tangents`, the second half of each point is a deviation from the
  /// first, and those are the spread.
  Integrator(const System& system, std::optional<Method> method, Index points, double tolerance, double largest,
             bool tangents = false);

  void load(Params params) { stepper_.machine.load(params); }

  /// One point a row. It is valid until the next `run`.
  Eigen::Map<Matrix, 0, Eigen::OuterStride<>> points() {
    return {stepper_.state(), points_, dim_, Eigen::OuterStride<>(stepper_.machine.width())};
  }

  /// Appends the end of each step to `ends`, if given.
  void run(double from, double to, const double* u, Pacer& pacer, std::vector<double>* ends = nullptr);

 private:
  /// Of state k, among points that start at `states`.
  double spread(const double* states, Index k) const;
  /// The error of the step just attempted, over what is allowed. It is infinite if a point was lost.
  /// Over many steps a shared error adds up, so that part may be only `share` as large.
  double error(double share);
  bool replace_lost_points();

  BlockStepper stepper_;
  Normals normals_;
  Index points_, dim_, draws_;
  double tolerance_, largest_, cost_;
  Controller<double> controller_;
  bool tangents_;
  Vector starts_, scales_;
};

}  // namespace driftwell
