/// Steps under white or rough noise.
#pragma once

#include "paths/ensemble.hpp"
#include "paths/white_plans.hpp"

namespace driftwell {

/// A user's Brownian increments, (paths, steps x parts, noises). Each step takes `parts` of them.
struct Increments {
  const double* values = nullptr;
  Index length = 0, parts = 1;
};

Index total_steps(const Timeline& timeline, double dt);

/// Roughly in nanoseconds.
inline double shared_step_cost(const WhitePlan& plan) {
  return plan.tape.cost + double(plan.tape.layout.count(Arg::draws));
}
/// Lanes wait for each other and have steps refused, and each has a controller.
inline double own_step_cost(const WhitePlan& plan) { return 1.5 * (shared_step_cost(plan) + 10); }

/// Steps of at most `dt` that all paths share. A scheme refers to its arguments, which must outlive it.
Scheme white_scheme(const WhitePlan& plan, const Ensemble& ensemble, double dt, Increments increments = {});

/// What own steps are sized by, as in StepSetting.
struct OwnSteps {
  double factor;
  std::vector<double> spreads, centres;
  /// A path that needs more attempts throws OverBudget.
  double budget = kInfinity;
};

struct OverBudget {
  /// The steps that the path would need in all, if it went on as it has so far, or as it did last.
  double at_mean_pace, at_last_pace;
};

/// Each path takes the steps that `judge_step` allows it, and draws only for those, so it does not depend on others.
Scheme own_scheme(const WhitePlan& plan, const Ensemble& ensemble, const OwnSteps& setting);

/// Gives a paired plan's copies the start, and its other rows zeros.
void spread_start(const WhitePlan& plan, const Block& block, double* states);
/// Ends the lanes of a paired plan whose copies have both all but stopped.
void end_spent(const WhitePlan& plan, Block& block, const double* states, double time);

}  // namespace driftwell
