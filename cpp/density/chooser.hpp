#pragma once

#include "core/archive.hpp"
#include "stepping/controller.hpp"

namespace driftwell::density {

enum class Scheme { polynomial, faber, runge_kutta, monotone, implicit };

/// Picks the cheapest scheme for each step, and remembers what each has shown that it can do.
class SchemeChooser {
 public:
  /// What the schemes would cost from here.
  struct Prospects {
    /// The explicit scheme that suits the equation, and its longest stable step.
    Scheme explicit_scheme;
    double stable;
    /// The time that is free for one step, and the length of the whole run.
    double room, span;
    /// The step of a Faber series, or zero if short steps would serve as well.
    double faber;
    /// The time that one sweep of the grid gains by those schemes, and the sweeps that an implicit step costs.
    double per_sweep, implicit_sweeps;
  };

  /// It holds the proposal of the scheme that was chosen last.
  Controller<double> controller;

  Scheme choose(const Prospects& prospects);
  /// The longest Faber step that is worth trying.
  double faber_proposal() const { return on_faber_ ? controller.proposal : set_aside_; }
  /// Forgets what was learnt from a density that has since been changed from outside.
  void restart();

  void transfer(Archive archive) {
    archive("step", controller.proposal);
    archive("implicit", implicit_);
    archive("on_faber", on_faber_);
    archive("has_tried_implicit", has_tried_implicit_);
    archive("set_aside", set_aside_);
    archive("steps_until_retry", steps_until_retry_);
    archive("retry_interval", retry_interval_);
  }

 private:
  /// Faber steps are far longer than the others, so they have a proposal of their own.
  void use_faber(bool on_faber);

  bool implicit_ = false, on_faber_ = false, has_tried_implicit_ = false;
  double set_aside_ = kInfinity;
  /// Explicit steps until the next try of an implicit one, and how long the wait after that will be.
  Index steps_until_retry_ = 0, retry_interval_ = 4;
};

}  // namespace driftwell::density
