#pragma once

#include "model/system.hpp"
#include "stepping/tableaus.hpp"
#include "tape/enclosure.hpp"

namespace driftwell {

/// What a method builds its step from. The model is only ever evaluated within its bounds.
struct StepContext {
  Terms& terms;
  const Exprs& x;
  Expr t, h;
  const Exprs& normals;
  const Tableau* tableau;
  /// For `ri6`: plus or minus h for each noise, if noises act on each other. These stand for the Levy areas.
  Exprs signs;
  /// The most that a stage of the drift may add to each state, or none for no limit.
  Exprs leash;
  /// For each noise, whether it is to take Euler's term alone, or none if no noise is.
  Exprs are_frozen;
  /// What the bounds make of a state that the step reaches.
  std::function<Exprs(const Exprs&)> returned;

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

/// Roessler's RI6 (2009), on the Ito form: weak order 2 for any smooth noise, and strong order 1 for commutative noise.
/// Every term of its noise has mean zero however rough G is, so a root at zero adds no false drift. Every term is a
/// value of the drift or of G, so linear totals are kept.
Exprs ri6(const StepContext& step);
/// Its terms for the noise.
Exprs derivative_free_noise(const StepContext& step, const Exprs& signs);

/// With A = (I - h J / 2)^-1 and the noise N of `ri6`, it takes K = A (h f + N), then x + K + A h (f(x + K) - f - J K)
/// / 2. That keeps the stationary variance of a linear model at any step. `judge_step` says where it may be taken.
Exprs implicit_ri6(const StepContext& step);

/// Any tableau, on the Stratonovich form, with white noise as a constant force over the step (Wong and Zakai, 1965):
/// strong order 1 for commutative noise, and weak order 1 (2 for additive).
Exprs runge_kutta(const StepContext& step);

struct Method {
  std::string_view name;
  Exprs (*build)(const StepContext&);
  const Tableau* tableau = nullptr;
  /// Whether it draws the area under each noise's path; and whether it has weak order 2, which needs signs for the Levy
  /// areas and the bridge at walls.
  bool has_areas = false, is_weak = false, is_implicit = false;
};

const std::vector<Method>& white_methods();
Method method_named(std::string_view name);

/// Of every state within the bounds.
Enclosure enclosure_of_bounds(Terms& terms);

/// Whether the noise may jump, or has a root or the like whose argument may reach zero. A step on the Stratonovich form
/// then has a false drift there, which no shortening removes.
bool has_steep_noise(Terms& terms);

/// Whether each noise acts on one state of its own, and depends on no other.
bool is_diagonal(Terms& terms);

}  // namespace driftwell
