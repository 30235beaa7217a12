/// What every filter is: a belief that can be carried forward in time and conditioned on a row of data.
#pragma once

#include <memory>
#include <string>

#include "core/errors.hpp"
#include "core/threads.hpp"
#include "paths/breakpoints.hpp"

namespace driftwell {

struct Context {
  Team& team;
  Pacer& pacer;
};

/// What every filter is made from. The system's state is the model's, then its unknown causes, then whatever carries
/// coloured noise.
struct FilterSetup {
  std::shared_ptr<const System> system;
  Index dim, shown;
  /// The largest step, or infinity.
  double dt;
  bool smoothing;
};

struct Observation {
  double time;
  /// Since the row before, or since the prior's time.
  double interval;
  /// NaN marks a missing entry.
  const double* y;
  /// The inputs from this time on.
  const double* u;
  /// How many later rows follow `y` in memory, and their times. A stream has none.
  Index ahead = 0;
  const double* later_times = nullptr;
};

struct Sizes {
  /// The model's states, and those with the unknown causes after them.
  Index dim, shown;
  Index outputs;
  /// Numbers a row that only this method reports.
  Index extras = 0;
  Index inputs = 0;

  bool operator==(const Sizes&) const = default;
};

/// Where one row's results go. Any pointer may be null, and is then skipped.
struct Report {
  /// `shown` entries each, then dim x dim.
  double *mean = nullptr, *std = nullptr, *cov = nullptr;
  /// The mean, variances and covariance of the row before it was seen, errors included.
  double *predicted = nullptr, *predicted_var = nullptr, *predicted_cov = nullptr;
  double* extras = nullptr;

  /// The place of a later row, if this is the start of arrays.
  Report at(Index row, const Sizes& sizes) const {
    const auto shift = [&](double* array, Index size) { return array ? array + row * size : nullptr; };
    return {shift(mean, sizes.shown),
            shift(std, sizes.shown),
            shift(cov, sizes.dim * sizes.dim),
            shift(predicted, sizes.outputs),
            shift(predicted_var, sizes.outputs),
            shift(predicted_cov, sizes.outputs * sizes.outputs),
            shift(extras, sizes.extras)};
  }

  /// Writes a belief whose covariance is root' root, from the first columns of `root`.
  void set_belief(const Sizes& sizes, const double* centre, ConstMatrixRef root) const;
  void set_prediction(ConstVectorRef centre, ConstMatrixRef root) const;
};

/// A method's plan is a filter whose tapes are compiled, but which has neither parameters nor a belief. It is never
/// changed. Starting it gives a copy that holds those, and each series runs on a copy of that in turn. A filter that is
/// made for smoothing keeps its past.
class Filter {
 public:
  explicit Filter(const FilterSetup& setup);
  virtual ~Filter() = default;
  virtual std::unique_ptr<Filter> clone() const = 0;

  /// Carries the belief forward, with `to` > `from` and the inputs `u` constant between.
  virtual void predict(double from, double to, const double* u, Context context) = 0;
  /// Applies the reset of an event that is due, or clears the totals.
  static constexpr Index kTotals = -1;
  virtual void fire(Index, double, const double*, Context) { expect(false, "a filter that takes events"); }
  /// Conditions on a row, even one that is all missing, and returns the log of its predictive density.
  /// If it throws, the belief is still the prediction.
  virtual double update(const Observation& row, const Report& report, Context context) = 0;
  /// After the last update, overwrites every row's belief with the one given all rows.
  virtual void smooth(const Report& first_row, Context context) = 0;
  /// If the belief is a cloud: its points, one a row, each followed by its weight.
  virtual Matrix cloud() const { return {}; }

  Sizes sizes;
  /// Of each output, or zero.
  std::vector<double> periods;
  bool needs_interval, has_totals;
  Index events;
  /// Roughly in nanoseconds a row, for deciding what is worth a thread.
  double cost = 0;
  /// Where to cut predictions, if the library chooses the steps of a model that depends on time.
  std::optional<Breakpoints> breakpoints;
  /// The first reason to doubt the results, as a sentence or two.
  std::string warning;
};

/// Makes the plan of a filter, which takes the parameters and then the arguments of its `start`.
template <class Kind>
auto plan_of(Kind prototype) {
  return [plan = std::make_shared<const Kind>(std::move(prototype))](Params params, const auto&... prior) {
    auto filter = std::make_unique<Kind>(*plan);
    if (filter->breakpoints) filter->breakpoints->load(params);
    filter->start(params, prior...);
    return std::unique_ptr<Filter>(std::move(filter));
  };
}

template <class... Prior>
using FilterPlan = std::function<std::unique_ptr<Filter>(Params, const Prior&...)>;

/// Clones what it points to when it is copied.
template <class T>
struct Owned : std::unique_ptr<T> {
  explicit Owned(std::unique_ptr<T> owned) : std::unique_ptr<T>(std::move(owned)) {}
  Owned(const Owned& other) : std::unique_ptr<T>(other ? other->clone() : nullptr) {}
};

/// The difference of two angles, or of two plain numbers if `period` is zero.
inline double wrapped(double difference, double period) {
  return period > 0 ? difference - period * std::nearbyint(difference / period) : difference;
}

}  // namespace driftwell
