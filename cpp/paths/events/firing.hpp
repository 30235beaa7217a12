#pragma once

#include "core/errors.hpp"
#include "core/random.hpp"
#include "paths/ensemble.hpp"
#include "paths/events/event_plan.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// The lanes that work on a few of a block's paths at a time, such as those that have met an event.
inline constexpr Index kFewLanes = kMostLanes;

/// Copies `count` rows at some lanes of a block into the first lanes of a machine, or back.
void gather(const double* block, Index width, std::span<const Index> lanes, Index count, double* few);
void scatter(const double* few, std::span<const Index> lanes, Index count, double* block, Index width);
/// Gives a machine of `kFewLanes` the states, inputs, swept values and signals of those lanes.
void gather(Machine& machine, const Timeline& timeline, Index knot, const Block& block, std::span<const Index> lanes,
            const double* states, const double* signals);

NumericalError negative_rate(double time);
NumericalError piled_up(double time);
/// Whether a path that had so many events in that time would have too many in the time that is left.
inline bool is_endless(double events, double time, double left) {
  constexpr double kMostEvents = 1e10;
  return events * left > kMostEvents * time;
}

/// Applies resets to some of a block's paths, and then those that they set off.
class Firing {
 public:
  Firing(const EventPlan& plan, const Ensemble& ensemble, Block& block);

  const EventPlan& plan;
  /// The time of each lane, and how far ahead to read its levels. They are for the caller to set.
  std::vector<double> times, ahead;
  /// One row a signal.
  const double* signals;

  /// Sets the hidden states, at the first knot.
  void restart(double* states);
  /// At a knot, for all running lanes. A paired plan has several `copies` of the state, which get the same draws.
  void fire_all(Index action, Index knot, double* states, Index copies = 1);
  /// In the interval after `knot`.
  void fire(Index action, std::span<const Index> lanes, Index knot, double* states);
  void reach(Index level, std::span<const Index> lanes, Index knot, double* states);
  /// For steppers whose only level is the stop: ends the lane if that has reached zero from below.
  void watch_stop(Index lane, double level, double time, double* states) {
    if (std::exchange(states[plan.side(0) * block_.width + lane], level < 0 ? 1 : -1) < 0 || level < 0) return;
    times[lane] = time;
    reach(0, {&lane, 1}, 0, states);
  }

 private:
  /// What tells that a path's events pile up: when its last threshold and its last jump came, and their recent gaps.
  struct Pace {
    double last = -kInfinity, longest_gap = 0, close_ones = 0, mark = 0, jumps = 0;
  };
  void check_pace(const EventPlan::Level& level, Index lane);

  const Ensemble& ensemble_;
  Block& block_;
  std::vector<Machine> machines_;
  Uniforms uniforms_;
  std::vector<Pace> paces_;
  int depth_ = 0;
};

}  // namespace driftwell
