#pragma once

#include "core/random.hpp"
#include "core/threads.hpp"
#include "paths/steps.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Moves a few points together, by steps that are checked against two of half their length. The error is measured
/// against the points' own spread, since that is all the accuracy that a filter can use.
class Integrator {
 public:
  /// `largest` bounds the step, and is the step if `tolerance` is zero. Any noise comes from a fixed stream.
  Integrator(const System& system, Method method, Index points, double tolerance, double largest);

  /// One point a row. It is valid until the next `run`.
  Eigen::Map<Matrix, 0, Eigen::OuterStride<>> points() {
    return {machine_.argument(0), points_, dim_, Eigen::OuterStride<>(machine_.width())};
  }

  /// Appends the end of each step to `ends`, if given.
  void run(double from, double to, const double* u, Pacer& pacer, std::vector<double>* ends = nullptr);

  double cost() const { return cost_; }

 private:
  Integrator(const Tape& tape, const System& system, Index points, double tolerance, double largest);
  void attempt(double time, double h);
  /// The error of the step just attempted, over what is allowed. It is infinite if a point was lost.
  /// Over many steps a shared error adds up, so that part may be only `share` as large.
  double error(double share);
  bool replace_lost_points();

  Machine machine_;
  Normals normals_;
  Index points_, dim_, held_, draws_;
  double tolerance_, largest_, cost_, next_step_ = kInfinity;
  Vector scales_;
};

}  // namespace driftwell
