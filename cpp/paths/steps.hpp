/// One step of a path, as expressions. Ensembles, particles and sigma points all compile it into their own tape.
#pragma once

#include "paths/methods.hpp"

namespace driftwell {

/// In rising order of difficulty. `separate`: there is one noise, or each acts on its own state and depends on no
/// other. `commutative`: the order in which the noises act does not matter.
enum class NoiseStructure { additive, separate, commutative, general };

/// Commutativity is tested numerically at points near `state`, and the rest is read from the graph.
NoiseStructure noise_structure(Terms& terms, const std::vector<double>& state, double time,
                               const std::vector<double>& held);

inline Index normals_per_step(const Terms& terms, Method method) { return terms.noises() * method.normals; }

/// The normals of a whole step from x, given those of its two halves, each scaled to the variance of the whole. After a
/// reflection it follows them with the mirror image of their noise, which is as likely.
Exprs joined_normals(Terms& terms, Method method, const Exprs& x, Expr h, const Exprs& early, Exprs late);

/// The state at t + h, before any bound has acted on it.
Exprs free_step(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals);

/// The state at t + h. It may lie slightly past a bound; `Terms::confined` gives the state to report.
Exprs step(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals);

/// `step` as a function of (x, normals, t, h, u), of which (h, u) may be held.
Function step_function(Terms& terms, Method method);

}  // namespace driftwell
