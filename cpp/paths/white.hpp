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
  /// The time that the path had reached.
  double time;
};

/// Each path takes the steps that `judge_step` allows it, and draws only for those, so it does not depend on others.
Scheme own_scheme(const WhitePlan& plan, const Ensemble& ensemble, const OwnSteps& setting);

/// Gives a paired plan's copies the start, and its other rows zeros.
void spread_start(const WhitePlan& plan, const Block& block, double* states);
/// Ends the lanes of a paired plan whose copies have both all but stopped.
void end_spent(const WhitePlan& plan, Block& block, const double* states, double time);

}  // namespace driftwell
