/// The adaptive loop. A solver gives the attempt and the norm of its error, and this does the rest:
///
///   integrate(controller, from, to, limits,
///             [&](const Step& step) { return StepError<double>{try_step(step) / allowed, 5}; },
///             [&](const Step&) { keep_the_result(); });
#pragma once

#include <span>

#include "core/errors.hpp"
#include "stepping/controller.hpp"
#include "stepping/stall.hpp"

namespace driftwell {

inline bool any_lane(bool truth) { return truth; }
inline bool any_lane(Mask truth) { return xsimd::any(truth); }

/// Takes lanes that each have their own step over an interval. For the lanes of controller k, the solver has:
///   running(k)             whether they are to go on;
///   longest(k)             the step that they are to try, at most;
///   attempt()              for all controllers at once;
///   error(k)               of that attempt;
///   settle(k, accurate)    keeps the results that it accepts, and returns which those are.
template <class V, class Solver>
void integrate_lanes(std::span<Controller<V>> controllers, double length, Solver& solver) {
  for (Controller<V>& controller : controllers) controller.elapsed = 0.0;
  for (;;) {
    bool active = false;
    for (std::size_t k = 0; k < controllers.size(); ++k) {
      const auto running = solver.running(k) & (controllers[k].elapsed < length);
      active |= any_lane(controllers[k].divide(length, any_lane(running) ? solver.longest(k) : V(1.0), running));
    }
    if (!active) return;
    solver.attempt();
    for (std::size_t k = 0; k < controllers.size(); ++k) {
      Controller<V>& controller = controllers[k];
      if (any_lane(controller.h > 0.0)) controller.advance(length, solver.settle(k, controller.adapt(solver.error(k))));
    }
  }
}

struct Step {
  /// The last step ends exactly where the interval does.
  double from, h, to;
  /// Whether it cannot be cut further. It then stands unless its error is infinite.
  bool is_shortest;
};

struct StepLimits {
  double shortest = 0, longest = kInfinity;
  /// Every `window` attempts, a pace that has settled and leaves more than `most_left` steps to go is refused, with the
  /// message "<complaint>, of <pace> each. <remedy>".
  Index window = 1000;
  double most_left = 1e10;
  const char* complaint = "the solution needs over 1e10 more steps";
  const char* remedy =
      "Check the units of the rates. If they are large only briefly, add the end of that spell to the times.";
};

/// Takes one solution from `from` to `to`. `attempt(step)` returns a StepError, and `accept(step)` keeps its result.
/// If that returns false, the solution ends there. `limit(time)` comes before each attempt, and may shorten it further.
template <class Attempt, class Accept, class Limit>
void integrate(Controller<double>& controller, double from, double to, const StepLimits& limits, Attempt attempt_step,
               Accept accept, Limit limit) {
  struct Solver {
    Controller<double>& controller;
    const double from, to;
    const StepLimits& limits;
    Attempt& attempt_step;
    Accept& accept;
    Limit& limit;
    StallDetector stall{0, limits.window, limits.most_left};
    Step step{};
    StepError<double> found{};
    bool goes_on = true;

    bool running(std::size_t) const { return goes_on; }
    double longest(std::size_t) {
      const double most = std::min(limit(from + controller.elapsed), limits.longest);
      return std::max(std::min(controller.proposal, most), limits.shortest);
    }
    void attempt() {
      const auto [proposal, elapsed, h, count] = controller;
      const double time = from + elapsed;
      if (stall.has_stalled(elapsed, to - from))
        throw NumericalError(time, limits.complaint + (", of " + to_text(stall.pace()) + " each. ") + limits.remedy);
      if (!(elapsed + h > elapsed))
        throw NumericalError(time, "the time step fell to nothing. Check the model for a singularity there.");
      step = {time, h, count == 1 ? to : from + (elapsed + h), std::min(proposal, h) <= limits.shortest};
      found = attempt_step(step);
    }
    StepError<double> error(std::size_t) const { return found; }
    bool settle(std::size_t, bool accurate) {
      const bool accepted = accurate || (step.is_shortest && found.ratio < kInfinity);
      if constexpr (std::is_void_v<decltype(accept(step))>) {
        if (accepted) accept(step);
      } else if (accepted) {
        goes_on = accept(step);
      }
      return accepted;
    }
  } solver{controller, from, to, limits, attempt_step, accept, limit};
  integrate_lanes(std::span(&controller, 1), to - from, solver);
}

template <class Attempt, class Accept>
void integrate(Controller<double>& controller, double from, double to, const StepLimits& limits, Attempt attempt,
               Accept accept) {
  integrate(controller, from, to, limits, attempt, accept, [](double) { return kInfinity; });
}

}  // namespace driftwell
