#pragma once

#include <algorithm>

#include "core/matrix.hpp"
#include "tape/calculus.hpp"
#include "tape/function.hpp"

namespace driftwell {

/// A trigger and a reset. The reset gives the new state, and takes uniforms as its draws.
struct Event {
  /// When the timeline says; when `value` reaches zero from below; or as a point process of that intensity.
  enum Trigger { at, when, rate } trigger;
  std::optional<Function> value;
  Function reset;
};

/// Reaction j fires at its rate, and adds its changes to those states.
struct Reactions {
  Function rates;
  std::vector<std::vector<std::pair<Index, double>>> changes;
};

/// All that moves a state at an instant. Events are numbered in order, and reactions after them.
struct Jumps {
  std::vector<Event> events;
  std::optional<Reactions> reactions;
  /// In discrete time, x <- step(x, uniforms) + noise(normals) once a period, and there is no drift.
  std::optional<Function> step;
  double period = 0;
  /// The states that return to zero after each row.
  std::vector<Index> totals;

  Index count() const { return std::ssize(events) + (reactions ? std::ssize(reactions->changes) : 0); }
  /// Whether any fires at times of a path's own.
  bool are_unscheduled() const {
    return reactions || std::ranges::any_of(events, [](const Event& event) { return event.trigger != Event::at; });
  }
  /// Whether any takes a draw.
  bool are_random() const;
};

/// dx = drift dt + noise(dW), y = observe + obs_noise(v). Every function takes the drift's arguments: the state, the
/// time, and any inputs, swept values, parameters and signals.
struct System {
  Function drift;
  /// Also takes draws, and is linear in them.
  Function noise;
  bool stratonovich = false;
  Function observe;
  /// Like `noise`. If it uses the state, the errors are independent of each other.
  Function obs_noise;
  /// Whether a row's variance is divided by its interval.
  bool obs_white = false;
  /// Also takes a row as its data. Beside outputs, it is exact where they give only a row's mean and variance.
  std::optional<Function> log_likelihood;
  std::vector<double> lower, upper;
  /// Of each output, or zero.
  std::vector<double> periods;
  Jumps jumps = {};
  /// A row that follows the likelihood, from uniforms.
  std::optional<Function> draw_row = {};

  Index dim() const { return drift.results(); }
  Index count(Arg group) const { return drift.count(group); }
  Index noises() const { return noise.count(Arg::draws); }
  Index outputs() const { return std::ssize(periods); }
  Index obs_noises() const { return obs_noise.count(Arg::draws); }
  bool is_bounded() const;
  /// Whether its dynamics have any operation but sums and products, which alone can hide nothing from a step.
  bool may_hide() const;
  bool depends_on_time() const { return drift.uses(Arg::time) || noise.uses(Arg::time); }
};

enum class Calculus { ito, stratonovich };

/// A system's terms as expressions, from which a solver builds its step.
class Terms {
 public:
  explicit Terms(const System& system);

  const System& system;
  Graph graph;
  /// A variable for each of the drift's arguments.
  const Arguments arguments;
  const Exprs& x = arguments.state;
  const Expr t = arguments.time[0];

  /// Any function of those arguments, at another state and time, and with `more` groups or other values of some.
  Exprs call(const Function& function, const Exprs& state, Expr time, Arguments more = {});

  /// The drift of the same process in the given calculus.
  Exprs drift(const Exprs& state, Expr time, Calculus calculus = Calculus::ito);

  /// How many noises have any effect. `noise` and `diffusion` number these alone.
  Index noises() const { return std::ssize(active_); }
  const std::vector<Index>& active_noises() const { return active_; }
  Exprs noise(const Exprs& state, Expr time, const Exprs& increments);
  /// The matrix G with noise(w) = G w, one sparse row a state.
  std::vector<Gradient> diffusion(const Exprs& state, Expr time);
  bool is_additive() const { return !system.noise.uses(Arg::state); }

  /// The nearest state within the bounds.
  Exprs confined(const Exprs& state);
  Expr confined(Expr value, Index state);

  /// Expressions of `x` and `t`, at another state and time. Only the entries of it that they use are asked for.
  Exprs at(const Exprs& values, const std::function<Expr(Index)>& state, Expr time) const;
  /// Of the Ito drift, at the nearest state within the bounds.
  std::vector<Gradient> jacobian(const Exprs& state, Expr time);

  /// A function of `arguments`, with `more` groups or other variables for some.
  Function function(const Exprs& results, const Arguments& more = {}) const { return {arguments.with(more), results}; }

 private:
  Function ito_correction();

  std::vector<Index> active_;
  /// Stratonovich drift plus this is Ito drift.
  std::optional<Function> correction_;
};

}  // namespace driftwell
