#include "density/chooser.hpp"

#include <utility>

namespace driftwell::density {
namespace {

/// A run that costs no more than this many implicit steps is not worth trying one for.
constexpr double kFewestToTry = 25;
/// In steps that break even: the length of a trial, and those below which implicit steps are given up, if it is their
/// error or the room that holds them back. The gaps keep the choice from flickering.
constexpr double kTrialLength = 1.5, kLeastByError = 0.7, kLeastByRoom = 0.3;
constexpr double kSweepsPerStep = 16;

}  // namespace

Scheme SchemeChooser::choose(const Prospects& prospects) {
  const auto [explicit_scheme, stable, room, span, faber, per_sweep, implicit_sweeps] = prospects;
  // An implicit step pays once it is as long as the explicit steps that cost the same.
  const double break_even = per_sweep * implicit_sweeps;
  use_faber(false);
  double& step = controller.proposal;
  const bool held_by_stability = faber > 0 || step >= stable;
  const bool is_long_run = span > kFewestToTry * break_even || has_tried_implicit_;
  if (!implicit_ && held_by_stability && room > break_even && is_long_run) {
    steps_until_retry_ -= Index(faber / per_sweep / kSweepsPerStep) + 1;
    implicit_ = steps_until_retry_ < 0;
    if (implicit_) step = kTrialLength * break_even;
  }
  if (implicit_ && std::min(step, room) < (step < room ? kLeastByError : kLeastByRoom) * break_even) {
    implicit_ = false;
    retry_interval_ += retry_interval_ / 2;
    steps_until_retry_ = retry_interval_;
  }
  has_tried_implicit_ |= implicit_;
  if (implicit_) return Scheme::implicit;
  use_faber(faber > 0);
  return faber > 0 ? Scheme::faber : explicit_scheme;
}

void SchemeChooser::restart() {
  use_faber(false);
  implicit_ = false;
  set_aside_ = kInfinity;
}

void SchemeChooser::use_faber(bool on_faber) {
  if (std::exchange(on_faber_, on_faber) != on_faber) std::swap(controller.proposal, set_aside_);
}

}  // namespace driftwell::density
