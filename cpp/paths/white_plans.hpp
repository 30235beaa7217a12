/// The compiled steps for a system under white or rough noise.
#pragma once

#include <mutex>

#include "core/lazy.hpp"
#include "core/random.hpp"
#include "paths/events/event_plan.hpp"
#include "paths/step_rule.hpp"
#include "paths/steps.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// A compiled step, and how to drive it. It holds for any length of step and any values of the parameters.
///
/// Its results are the next state, then for own steps the rule's two excesses, then the rows of a Passage if it has
/// one.
///
/// With a shared step, it takes the coloured signals as their means over each of its `parts`, and for a stop also their
/// values at the ends of those. Its data are then the signals' roughness. With own steps there are no signals; the step
/// and the data are the members of StepSetting, and the draws have unit variance.
struct WhitePlan {
  Layout model;
  Tape tape;
  /// 2 for a paired plan, which measures its own error. Its state is then three copies of the model's, driven by one
  /// Brownian path: one takes half steps, one whole steps, and one whole steps while it is drawn towards the first, so
  /// that it shows the error of the last few dozen steps even in chaos. For each of the first two, there follow the
  /// chance that it has stopped and its expected time until then. An implicit plan ends with the wiggle of each state.
  Index parts = 1;
  bool stops = false;
  std::optional<Tape> landing = {}, showing = {};
  /// The model's noises, which of them the first draws stand for, and whether as many draws for their areas follow.
  Index noises = 0;
  std::vector<Index> active = {};
  bool has_areas = false;
  const EventPlan* events = nullptr;

  static constexpr Index kCopies = 3, kStopRows = 4, kRuleRows = 2;
};

/// A step is the user's, one that was chosen for all paths, or what `judge_step` allows each.
enum class Sizing { given, shared, own };

/// Builds each plan when it is first asked for. Threads may share it.
class WhitePlans {
 public:
  WhitePlans(System system, std::optional<Function> stop) : system(std::move(system)), stop(std::move(stop)) {}

  const System system;
  const std::optional<Function> stop;
  /// They must all be due at knots. Others need `JumpPlans`.
  const std::shared_ptr<const EventPlan> events = EventPlan::of(system, {}, false);
  const Lazy<bool> has_roots{[this] {
    Terms terms(system);
    return has_steep_noise(terms);
  }};

  const WhitePlan& get(std::string_view method, Sizing sizing, bool is_paired) const;
  bool allows_own_steps() const { return can_be_judged(system) && !(stop && stop->is_opaque()); }

 private:
  mutable std::mutex lock_;
  mutable std::map<std::tuple<std::string, Sizing, bool>, WhitePlan> plans_;
};

}  // namespace driftwell
