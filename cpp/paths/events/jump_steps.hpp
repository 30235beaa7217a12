/// Fixed steps under white or rough noise, with events that come at times of their own.
///
/// All lanes take the whole step. Those in which a level was reached, if only by the bridge, then go back: they take
/// the part of the step up to there, fire, and take the rest. A few lanes do that work for the whole block.
///
/// A rate that follows a noisy state is rough within a step, and favours the states at which it is high. Its jumps are
/// therefore split from the motion (Strang, 1968): at each step's end they run for a step, with the noise held still.
#pragma once

#include "paths/events/event_plan.hpp"
#include "paths/step_choice.hpp"

namespace driftwell {

struct JumpPlan {
  const EventPlan* events;
  /// The next state, then the rows of a Passage for each of the model's own levels. For a level that `is_smooth`, since
  /// no noise reaches it, h times its first slope stands in place of the variance. `rest` is the same for steps of any
  /// length.
  std::vector<bool> is_smooth;
  Tape whole, rest;
  /// Takes the share of a step that its data begin with, and lands on the level that they go on to mark. Its draws are
  /// those of the step, and then two uniforms for each. It gives the state, the time taken and the draws that are left.
  Tape approach;
  std::optional<Tape> showing;
  std::vector<Index> active;
  /// If the jumps are split: the slope of each hidden level.
  std::optional<Tape> rates = {};
};

/// Builds each plan when it is first asked for. Threads may share it.
class JumpPlans {
 public:
  JumpPlans(const System& model, const std::optional<Function>& stop)
      : system(model), events(EventPlan::of(model, stop, false)), between(events->flow, events->any_threshold) {}

  const System system;
  const std::shared_ptr<const EventPlan> events;
  /// For the motion from one event to the next.
  const ChoosingPlans between;

  const JumpPlan& get(std::string_view method) const;

 private:
  mutable std::mutex lock_;
  mutable std::map<std::string, JumpPlan, std::less<>> plans_;
};

/// Any `increments` must be one to a step.
Scheme jump_scheme(const JumpPlan& plan, const Ensemble& ensemble, double dt, Increments increments = {});

/// A few paths run with their events, and the step is chosen for the motion from the states that they visit.
StepChoice choose_jump_steps(const JumpPlans& plans, const Ensemble& ensemble, StepRequest request, Index threads,
                             Monitor& monitor);

}  // namespace driftwell
