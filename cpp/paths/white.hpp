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

/// The schemes refer to their arguments, which must outlive them.
Scheme white_scheme(const System& system, const Ensemble& ensemble, Method method, double dt,
                    const std::optional<Function>& stop, Increments increments = {});

/// Measures a step's error. Its state is three copies of the model's, driven by one Brownian path: one takes half
/// steps, one whole steps, and one whole steps while it is drawn towards the first, so that it shows the error of the
/// last few dozen steps even in chaos. Two more entries say whether the first has stopped, and how long it ran.
Scheme pilot_scheme(const System& system, const Ensemble& ensemble, Method method, double dt,
                    const std::optional<Function>& stop);

}  // namespace driftwell
