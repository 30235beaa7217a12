/// Adaptive steps, for smooth noise or none.
#pragma once

#include "paths/ensemble.hpp"
#include "stepping/tableaus.hpp"

namespace driftwell {

/// Solves each path's ordinary differential equation by a tableau with an error estimate, to a local error of
/// `tolerance` relative to the size of each state, with steps of at most `dt`. The ensemble's signals must be smooth,
/// and the system's white noise is unused.
///
/// The lanes of a block meet at every knot and at the edges of the noise's cells. In between, each takes steps of its
/// own, so that a path does not depend on its neighbours and is not slowed to their steps for long.
///
/// A path that crawls throws NumericalError. If a jump in the drift holds it, `slides` may cure that, at some cost.
Scheme adaptive_scheme(const System& system, const Ensemble& ensemble, TableauId method, double tolerance, double dt,
                       const std::optional<Function>& stop, bool slides);

}  // namespace driftwell
