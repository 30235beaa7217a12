/// Steps of a map: those of a model in discrete time, and the leaps of a reaction network.
#pragma once

#include "paths/ensemble.hpp"
#include "paths/events/event_plan.hpp"

namespace driftwell {

struct MapPlan {
  /// A model with no `step` leaps.
  MapPlan(const System& model, const std::optional<Function>& stop);

  const Layout layout;
  const std::shared_ptr<const EventPlan> events;
  const Index normals;
  /// Of a model in discrete time.
  const double period;
  const bool stops;
  /// Its draws are uniforms, and its data normals. It gives the next state, whether a rate is invalid, and the stop.
  const Tape tape;
};

/// `dt` is the longest leap.
Scheme map_scheme(const MapPlan& plan, const Ensemble& ensemble, double dt);

}  // namespace driftwell
