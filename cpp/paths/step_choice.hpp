/// Chooses the steps of an ensemble under white or rough noise, and measures their bias.
///
/// A few paths first take the steps that the graph allows each of them. If those are all of about one length, the
/// ensemble shares a step, which is far cheaper. If they are very many, implicit ones are tried. Paired copies then
/// take whole and half steps on one Brownian path, and the steps shrink until the gap between them is within the
/// tolerance.
#pragma once

#include "paths/white.hpp"

namespace driftwell {

struct StepRequest {
  /// Empty leaves it to the choice.
  std::string method;
  /// Of the bias in means and variances, in spreads.
  double tolerance;
  /// That the signals allow.
  double longest;
  /// Set after a shared step has lost paths, which own steps may save.
  bool needs_own_steps;
  /// Sobol points, and events that come at times of their own, need an explicit step that all paths share.
  bool shares_step = false;
};

struct StepChoice {
  std::string method;
  /// Either the shared step, or the setting of own ones.
  double dt = kNaN;
  std::optional<OwnSteps> own = {};
  /// The largest bias that was measured, and its standard error.
  double bias = 0, bias_error = 0;
};

/// A loop over seeds makes the same request at each call, so the last choice is kept with all that it hung on.
struct ChoosingPlans : WhitePlans {
  using WhitePlans::WhitePlans;

  mutable std::mutex lock;
  mutable std::pair<std::vector<double>, StepChoice> last_choice;
};

StepChoice choose_steps(const ChoosingPlans& plans, const Ensemble& ensemble, const StepRequest& request, Index threads,
                        Monitor& monitor);

}  // namespace driftwell
