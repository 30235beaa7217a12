/// Adaptive steps, for smooth noise or none.
#pragma once

#include <mutex>

#include "paths/ensemble.hpp"
#include "stepping/tableaus.hpp"

namespace driftwell {

/// What is compiled for adaptive steps. It holds for any values of the parameters.
class AdaptivePlan {
 public:
  /// With a `sliding_span`, the length of the run, paths slide along jumps in the drift.
  AdaptivePlan(const System& model, TableauId method, double tolerance, const std::optional<Function>& stop,
               std::optional<double> sliding_span);

  /// Few runs need it, and it is the larger tape.
  const Tape& rounding() const;
  double step_cost() const { return kTableaus[method].stages * (field.cost + double(system.dim())) + 20; }

  const System system;
  const TableauId method;
  const double tolerance;
  const bool slides, may_slide, stops, uses_time;
  const Tape field;

 private:
  mutable std::once_flag once_;
  mutable std::optional<Tape> rounding_;
};

/// Solves each path's ordinary differential equation by a tableau with an error estimate, to a local error of
/// `tolerance` relative to the size of each state, with steps of at most `dt`. The ensemble's signals must be smooth,
/// and the system's white noise is unused.
///
/// The lanes of a block meet at every knot and at the edges of the noise's cells. In between, each takes steps of its
/// own, so that a path does not depend on its neighbours and is not slowed to their steps for long.
///
/// A path that crawls throws NumericalError. If a jump in the drift holds it, sliding may cure that, at some cost.
Scheme adaptive_scheme(const AdaptivePlan& plan, const Ensemble& ensemble, double dt);

}  // namespace driftwell
