/// Where the implicit step under white noise is right.
///
/// It gives a fast mode of rate r the right stationary variance, but the wrong memory: about h^2 r / 4, for 1 / r.
/// Halving the step hardly shows the harm that this does, so the rule bounds it:
///
///   a fast wiggle that enters the drift nonlinearly, or the noise, acts as a force that lasts for that memory
///   a variance that should change lags by it, and one whose rate changes is squeezed for as long
///   a transient rings for as long, unless the steps follow it until it has died away
#pragma once

#include "paths/step_rule.hpp"

namespace driftwell {

/// The box that a step's horizon may reach, and what the step makes of it.
struct Reach {
  /// By the drift, and by the noise.
  Exprs travel, radii;
  /// The share of a force on each state that moves it.
  Exprs damping;
  /// The deviation of the motion in each state that is too fast for the step.
  Exprs wiggles;
  /// As in StepVerdict.
  Expr excess;
};

/// Given the reach of an explicit step, and the scale of each state.
Reach implicit_reach(Terms& terms, const StepSetting& setting, const Reach& plain, const Exprs& scales);

/// The excess of a step over which the stop may be reached, or seem to be, by motion that is too fast for it.
Expr wiggle_at_stop(Terms& terms, const Function& stop, const StepSetting& setting, const Exprs& wiggles);

}  // namespace driftwell
