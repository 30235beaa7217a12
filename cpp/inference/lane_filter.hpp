/// Takes one block of lanes through their series.
#pragma once

#include "core/threads.hpp"
#include "inference/lane_plan.hpp"
#include "model/timeline.hpp"
#include "tape/machine.hpp"

namespace driftwell {

struct Series {
  const Timeline* timeline;
  /// A row for each saved time.
  const double* y;
};

struct Lane {
  const Series* series;
  const double* swept;
  /// The swept value that its tangent follows.
  Index direction;
  double log_likelihood = kNaN, slope = kNaN;
};

/// The coefficients of a Discretisation, for an interval in each lane.
class Transitions {
 public:
  Transitions(const LanePlan::Tapes& tapes, Params params, Index width);

  /// Its swept values and its inputs are the caller's to set, and then to `prepare`.
  Machine series;
  /// Spoils the intervals, which are its `step`. They may all be infinite. Returns rows of `width` lanes.
  const double* solve(bool is_forever = false);

 private:
  Machine doubling_;
  const Index size_, parts_;
};

class LaneFilter {
 public:
  LaneFilter(const LanePlan& plan, Params params, bool with_tangents, Index width);

  Index width() const { return width_; }
  bool has_tangents() const { return parts_ == 2; }
  /// A flow cuts each interval into steps of at most `dt`, and each of those into `pieces`.
  void run(std::span<Lane> lanes, double dt, Index pieces, Pacer& pacer);

 private:
  void load_swept(Machine& machine) const;
  void begin();
  /// Sets a row of a machine to `value(timeline, knot)` in each lane. A lane that has ended repeats its last knot.
  template <class Value>
  void feed(double* row, Index knot, Value value) const;
  void feed_inputs(double* rows, Index knot) const;
  void feed_row(Index knot);
  bool keeps_coefficients(Index knot) const;
  void update_coefficients(Index knot);
  void flow(Index knot, double dt, Index pieces, Pacer& pacer);
  void take_logs();
  void finish(Index knot);

  const LanePlan& plan_;
  const LanePlan::Tapes& tapes_;
  const Index width_, parts_, size_;
  const bool is_plain_;
  const std::vector<Index>& inputs_of_step_ = tapes_.inputs_of_step;
  Machine start_, row_;
  std::optional<Machine> flow_;
  /// For one lane, its own are the next intervals, from the knot `ahead_` on.
  std::optional<Transitions> transitions_;
  const double* coefficients_ = nullptr;
  Index ahead_ = 0;
  std::span<Lane> lanes_;
  bool shares_timeline_ = false, shares_series_ = false;
  /// The intervals that the coefficients are for, the time of the last row, and the steps of a flow.
  Buffer intervals_, last_row_, steps_;
};

}  // namespace driftwell
