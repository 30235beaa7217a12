/// What every filter is: a belief that can be carried forward in time and conditioned on a row of data.
#pragma once

#include <memory>
#include <string>

#include "core/archive.hpp"
#include "core/errors.hpp"
#include "core/threads.hpp"
#include "filters/script.hpp"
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

  /// Whether they are those of one model.
  bool matches(const Sizes& other) const {
    return dim == other.dim && shown == other.shown && outputs == other.outputs && inputs == other.inputs;
  }
};

/// What a run is to report beyond moments.
struct Asked {
  /// Of quantiles.
  std::vector<double> levels = {};
  /// How many paths a smoother draws, and what they hang on.
  Index draws = 0;
  std::uint64_t seed = 0;
  Index series = 0;
};

/// Where one row's results go. Any pointer may be null, and is then skipped.
struct Report {
  /// `shown` entries each, then dim x dim.
  double *mean = nullptr, *std = nullptr, *cov = nullptr;
  /// The mean, variances and covariance of the row before it was seen, errors included.
  double *predicted = nullptr, *predicted_var = nullptr, *predicted_cov = nullptr;
  double* extras = nullptr;
  /// Levels x shown, which only a belief that is not normal writes; and draws x dim.
  double *quantiles = nullptr, *draws = nullptr;
  const Asked* asked = nullptr;

  bool is_wanted() const { return mean || quantiles || extras; }

  /// The place of a later row, if this is the start of arrays.
  Report at(Index row, const Sizes& sizes) const {
    const auto shift = [&](double* array, Index size) { return array ? array + row * size : nullptr; };
    return {shift(mean, sizes.shown),
            shift(std, sizes.shown),
            shift(cov, sizes.dim * sizes.dim),
            shift(predicted, sizes.outputs),
            shift(predicted_var, sizes.outputs),
            shift(predicted_cov, sizes.outputs * sizes.outputs),
            shift(extras, sizes.extras),
            quantiles ? shift(quantiles, std::ssize(asked->levels) * sizes.shown) : nullptr,
            draws ? shift(draws, asked->draws * sizes.dim) : nullptr,
            asked};
  }

  /// Writes a belief whose covariance is root' root, from the first columns of `root`.
  void set_belief(const Sizes& sizes, const double* centre, ConstMatrixRef root) const;
  void set_prediction(ConstVectorRef centre, ConstMatrixRef root) const;
  /// From the first of some points, one a row.
  void set_draws(const Sizes& sizes, ConstMatrixRef points) const {
    RowMatrixMap(draws, asked->draws, sizes.dim) = points.topLeftCorner(asked->draws, sizes.dim);
  }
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
  /// Overwrites the belief of each row that it has kept with the one given all rows so far, or else draws paths. The
  /// filter can go on afterwards.
  virtual void smooth(std::span<const Report> reports, Context context) = 0;
  /// Drops the oldest row that it has kept.
  virtual void forget_row() = 0;
  /// If the belief is not normal and has no grid: points, one a row, each followed by its weight. A mixture draws so
  /// many.
  virtual Matrix cloud(Index) { return {}; }
  /// After a failure, goes back to the belief that the last row left, but with its totals cleared.
  virtual void rewind() { expect(false, "a filter that can go back"); }
  /// Saves or restores all that later rows hang on. The filter has been started.
  virtual void transfer(Archive archive) = 0;

  Sizes sizes;
  /// Of each output, or zero.
  std::vector<double> periods;
  bool needs_interval, has_totals, has_normal_errors;
  /// An entry further than this many deviations from its prediction is skipped.
  double gate = kInfinity;
  /// What to do if the data contradict the belief. Null if the predicted variances are no error bars to check them by.
  const char* advice = "Check the model, its noises and the prior.";
  /// Where an adaptive filter records or replays its decisions, unless it is null.
  Script* script = nullptr;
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

/// The next state after the totals are cleared, and then after each event. Empty if the model has neither.
std::vector<Exprs> resets_of(Terms& terms);

}  // namespace driftwell
