#pragma once

#include "model/system.hpp"

namespace driftwell {

/// What a method builds its step from. The model is only ever evaluated within its bounds.
struct StepContext {
  Terms& terms;
  const Exprs& x;
  Expr t, h;
  const Exprs& normals;

  Exprs drift(const Exprs& state, Expr time, Calculus calculus = Calculus::ito) const {
    return terms.drift(terms.confined(state), time, calculus);
  }
  Exprs noise(const Exprs& state, Expr time, const Exprs& increments) const {
    return terms.noise(terms.confined(state), time, increments);
  }
};

/// Euler-Maruyama: strong order 1/2 (1 for additive noise), weak order 1.
Exprs euler(const StepContext& step);

/// Milstein, without Levy areas: strong order 1 for commutative noise, weak order 1.
Exprs milstein(const StepContext& step);

/// Stochastic Heun, on the Stratonovich form: strong order 1 for commutative noise; weak order 1 (2 for additive).
Exprs heun(const StepContext& step);

/// Roessler's SRIW1 (2010): strong order 3/2 and weak order 2 for additive or separate noise.
Exprs srk(const StepContext& step);

/// Classical Runge-Kutta, of order 4. White noise is a constant force over the step, with the orders of `heun`.
Exprs rk4(const StepContext& step);

/// Whether each noise acts on one state of its own, and depends on no other.
bool is_diagonal(Terms& terms);

}  // namespace driftwell
