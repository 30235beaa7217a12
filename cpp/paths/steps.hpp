/// One step of a path, as expressions. Ensembles, particles and sigma points all compile it into their own tape.
#pragma once

#include "paths/methods.hpp"

namespace driftwell {

/// In rising order of difficulty. `separate`: there is one noise, or each acts on its own state and depends on no
/// other.
enum class NoiseStructure { additive, separate, general };
NoiseStructure noise_structure(Terms& terms);

/// Values of a system's arguments.
struct ModelPoint {
  const double* state;
  double time;
  const double *inputs, *swept;
  Params params;
};

/// Whether the order in which the noises act does not matter. It is tested at a few states about that point.
bool noises_commute(Terms& terms, const ModelPoint& near);

/// The normals that a step takes, each of variance h: the Brownian increments, then as many for their areas or signs if
/// it needs those, then those of the walls.
Index normals_per_step(Terms& terms, Method method);

/// The normals of a whole step from x, given those of its two halves, each scaled to the variance of the whole. After a
/// reflection it follows them with the mirror image of their noise, which is as likely.
Exprs joined_normals(Terms& terms, Method method, const Exprs& x, Expr h, const Exprs& early, Exprs late);

/// The state at t + h, before the bounds have acted on it and after.
std::pair<Exprs, Exprs> step_and_return(Terms& terms, Method method, const Exprs& x, Expr t, Expr h,
                                        const Exprs& normals, const Exprs& leash = {});

/// The state at t + h. It may lie slightly past a bound; `Terms::confined` gives the state to report.
Exprs step(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals);

/// `step` as a function, which takes the normals as its draws.
Function step_function(Terms& terms, Method method);

}  // namespace driftwell
