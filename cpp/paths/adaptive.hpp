/// Adaptive steps, for smooth noise or none.
#pragma once

#include "paths/ensemble.hpp"
#include "paths/events/event_plan.hpp"
#include "paths/watch.hpp"
#include "stepping/tableaus.hpp"

namespace driftwell {

/// When a path takes the implicit steps of `stepping/rosenbrock.hpp`.
enum class Implicit { never, if_stiff, always };

/// What is compiled for adaptive steps. It holds for any values of the parameters.
struct AdaptivePlan {
  /// With a `sliding_span`, the length of the run, paths slide along jumps in the drift.
  AdaptivePlan(const System& model, TableauId method, Implicit implicit, double tolerance,
               const std::optional<Function>& stop, std::optional<double> sliding_span);

  double step_cost() const { return kTableaus[method].stages * (field.cost + double(system.dim())) + 20; }

  /// With events, the system and its stop are those of this plan.
  const std::shared_ptr<const EventPlan> events;
  const System system;
  const TableauId method;
  const Implicit implicit;
  const double tolerance;
  const bool slides, may_slide, stops;
  const Tape field;
  const WatchPlan watch;
  const Lazy<Tape> rounding;
  const Lazy<std::optional<Tape>> rosenbrock;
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
