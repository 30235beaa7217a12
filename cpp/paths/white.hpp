/// Fixed steps under white noise.
#pragma once

#include "paths/ensemble.hpp"
#include "paths/steps.hpp"

namespace driftwell {

/// A user's Brownian increments, (paths, steps x parts, noises). Each step takes `parts` of them.
struct Increments {
  const double* values = nullptr;
  Index length = 0, parts = 1;
};

Index total_steps(const Timeline& timeline, double dt);

/// A compiled step, and how to drive it. It holds for any length of step and any values of the parameters.
///
/// The step takes coloured signals as their means over it. After those, a pilot takes their means over its second half
/// step, and a stop their values before and after.
struct WhitePlan {
  Layout model;
  Tape tape;
  Purpose purpose;
  /// How many copies of the start the state begins with; zeros follow.
  Index copies = 1;
  std::optional<Tape> landing = {};
  /// The model's noises, and which of them the draws stand for.
  Index noises = 0;
  std::vector<Index> active = {};
};

WhitePlan white_plan(const System& system, Method method, const std::optional<Function>& stop);

/// Measures a step's error. Its state is three copies of the model's, driven by one Brownian path: one takes half
/// steps, one whole steps, and one whole steps while it is drawn towards the first, so that it shows the error of the
/// last few dozen steps even in chaos. Two more entries say whether the first has stopped, and how long it ran.
WhitePlan pilot_plan(const System& system, Method method, const std::optional<Function>& stop);

/// It refers to its arguments, which must outlive it.
Scheme white_scheme(const WhitePlan& plan, const Ensemble& ensemble, double dt, Increments increments = {});

}  // namespace driftwell
