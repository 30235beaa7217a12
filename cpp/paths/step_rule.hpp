/// How long a step under white noise may be, judged before its increment is drawn, since a step that was rejected for
/// its draw would bias the noise.
///
/// One factor e scales all. Over the horizon H = h / e, the path stays in the box x + [0, f H] +- 1.5 G sqrt(H). With s
/// the spread of a state and d = e^2 s, a step must have on that box:
///
///   H rate <= 1                              for the rates of `rates_of`
///   H range(f) + sqrt(H) range(G) <= 4 s     since forcing and weak noise have no Jacobian to show
///   h doubt(f) + sqrt(h) doubt(G) <= d       for hidden features and singularities
///   a stop that is nearly flat, if it is within reach, or else moves under d
#pragma once

#include "paths/methods.hpp"

namespace driftwell {

struct StepSetting {
  Expr h;
  /// The time to the next knot, and since the model last changed abruptly.
  Expr ahead, age;
  Expr factor;
  /// Of each state. An infinite spread leaves only the rule for rates.
  Exprs spreads, centres;
};

struct StepVerdict {
  /// How far the step is over its limit, which grows about like h^(3/2).
  Expr excess;
  /// The most that a second stage may plausibly add to each state.
  Exprs leash;
  /// For an implicit step, whether each state is too fast for it to follow.
  Exprs is_fast;
};

/// At the system's own state and time.
StepVerdict judge_step(Terms& terms, const std::optional<Function>& stop, const StepSetting& setting, bool is_implicit);

/// Whether the way from the system's own state to `next` leads over a pole of the drift. No path crosses a repelling
/// one, but short steps are no cure: a plane walk reaches radius r with a chance of about 1 / log(1 / r).
Expr crosses_pole(Terms& terms, const Exprs& next);

}  // namespace driftwell
