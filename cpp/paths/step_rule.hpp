/// How long a step under white noise may be, judged before its increment is drawn, since a step that was rejected for
/// its draw would bias the noise.
///
/// One factor e scales all. Over the horizon H = h / e, the path stays in the box x + [0, f H] +- 2.25 G sqrt(H). With
/// s the spread of a state and d = e^2 s, a step must have on that box:
///
///   H rate <= 1                              for the rates of `rates_of`
///   H range(f) + sqrt(H) range(G) <= 6 s     since forcing and weak noise have no Jacobian to show
///   h doubt(f) <= d                          for jumps and singularities
///
/// A doubt is *hidden* as far as the range exceeds the values at the box's corners. Halving a step cannot show that, so
/// these rules also bind a step that all paths share:
///
///   h hidden(f) + sqrt(h) hidden(G) <= d
///   sqrt(h) doubt(G) <= 10 d                 since the bias at a root is lost in the chance of its heavy tails
///   h hidden(f) <= 2 e G sqrt(h)             or noise would hop over a narrow barrier
///   a stop within reach is nearly flat, and no wall is within reach too
///
/// Beside a pole or a stop, it is enough that all states move by less than d.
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

  Expr horizon() const { return h / factor; }
};

struct StepVerdict {
  /// How far the step is over its limit, which grows about like h^2; and the same for what is hidden alone.
  Expr excess, hidden;
  /// The most that a stage of the drift may plausibly add to each state.
  Exprs leash;
  /// The deviation of the motion in each state that is too fast for an implicit step to follow.
  Exprs wiggles;
};

/// The larger, unless `more` is NaN.
inline Expr worse(Expr so_far, Expr more) { return where(so_far < more, more, so_far); }
/// The diagonal of G G'.
Exprs noise_variances(Terms& terms, const Exprs& state, Expr time);
/// Of a swing in state i over the horizon.
Expr swing_excess(const StepSetting& setting, const Exprs& scales, Index i, Expr swing);

/// The rule needs a graph that can be read, a Jacobian that is not huge, and no signals.
bool can_be_judged(const System& system);

/// At the system's own state and time.
StepVerdict judge_step(Terms& terms, const std::optional<Function>& stop, const StepSetting& setting, bool is_implicit);

/// Whether the way from the system's own state to `next` leads over a pole of the drift. No path crosses a repelling
/// one, but short steps are no cure: a plane walk reaches radius r with a chance of about 1 / log(1 / r).
Expr crosses_pole(Terms& terms, const Exprs& next);
/// A step that paths share is too long beside a pole. A path that it takes over one is lost, so that the caller can
/// turn to own steps.
Exprs lost_at_poles(Terms& terms, Exprs next);

}  // namespace driftwell
