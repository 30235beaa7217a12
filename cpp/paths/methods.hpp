#pragma once

#include "model/system.hpp"
#include "stepping/tableaus.hpp"

namespace driftwell {

/// What a method builds its step from. The model is only ever evaluated within its bounds.
struct StepContext {
  Terms& terms;
  const Exprs& x;
  Expr t, h;
  const Exprs& normals;
  const Tableau* tableau;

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

/// Roessler's SRIW1 (2010): strong order 3/2 and weak order 2 for additive or separate noise.
Exprs srk(const StepContext& step);

/// Any tableau, on the Stratonovich form, with white noise as a constant force over the step (Wong and Zakai, 1965):
/// strong order 1 for commutative noise, and weak order 1 (2 for additive).
Exprs runge_kutta(const StepContext& step);

struct Method {
  std::string_view name;
  Exprs (*build)(const StepContext&);
  const Tableau* tableau = nullptr;
  /// That a step takes for each noise. Each has the variance h: the Brownian increments come first, then their areas.
  Index normals = 1;
};

const std::vector<Method>& fixed_step_methods();
Method method_named(std::string_view name);

/// Whether each noise acts on one state of its own, and depends on no other.
bool is_diagonal(Terms& terms);

}  // namespace driftwell
