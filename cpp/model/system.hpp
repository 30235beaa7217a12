#pragma once

#include "core/matrix.hpp"
#include "tape/calculus.hpp"
#include "tape/function.hpp"

namespace driftwell {

/// dx = drift dt + noise(dW), y = observe + obs_noise(v). Every function takes (x, t, u) first, u being held values.
struct System {
  Function drift;
  /// Also takes independent unit noises, and is linear in them.
  Function noise;
  bool stratonovich = false;
  Function observe;
  /// Like `noise`, and free of x.
  Function obs_noise;
  /// Whether a row's variance is divided by its interval.
  bool obs_white = false;
  /// Also takes a row of data.
  std::optional<Function> log_likelihood;
  std::vector<double> lower, upper;
  /// Of each output, or zero.
  std::vector<double> periods;

  Index dim() const { return drift.results(); }
  Index held() const { return drift.arguments - dim() - 1; }
  Index noises() const { return noise.arguments - drift.arguments; }
  Index outputs() const { return std::ssize(periods); }
  Index obs_noises() const { return obs_noise.arguments - drift.arguments; }
  bool is_bounded() const;
};

enum class Calculus { ito, stratonovich };

/// A system's terms as expressions, from which a solver builds its step.
class Terms {
 public:
  explicit Terms(const System& system);

  const System& system;
  Graph graph;
  const Exprs x;
  const Expr t;
  const Exprs u;

  /// Any function of (x, t, u, more...), at another state and time.
  Exprs call(const Function& function, const Exprs& state, Expr time, const Exprs& more = {}) const;

  /// The drift of the same process in the given calculus.
  Exprs drift(const Exprs& state, Expr time, Calculus calculus = Calculus::ito);

  /// How many noises have any effect. `noise` and `diffusion` number these alone.
  Index noises() const { return std::ssize(active_); }
  const std::vector<Index>& active_noises() const { return active_; }
  Exprs noise(const Exprs& state, Expr time, const Exprs& increments);
  /// The matrix G with noise(w) = G w, one sparse row a state.
  std::vector<Gradient> diffusion(const Exprs& state, Expr time);
  bool is_additive() const { return !system.noise.uses(0, system.dim()); }

  /// The nearest state within the bounds.
  Exprs confined(const Exprs& state);

  /// A function of (x, t, u, more...).
  Function function(const Exprs& results, const Exprs& more = {}) const { return {join({x, {t}, u, more}), results}; }

 private:
  std::vector<Index> active_;
  /// Stratonovich drift plus this is Ito drift.
  std::optional<Function> correction_;
};

}  // namespace driftwell
