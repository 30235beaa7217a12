/// The log-likelihoods of some series under many sets of parameters, and their gradients.
#pragma once

#include <mutex>

#include "inference/lane_filter.hpp"

namespace driftwell {

/// How a model with no exact step is followed. Each interval is cut into steps of at most `dt`. If those are `checked`,
/// each is cut into 2^level, then into twice as many, until the two log-likelihoods agree, and those are extrapolated
/// (Richardson). So the result is a function of the parameters alone, and smooth between changes of the level.
struct Stepping {
  double dt;
  bool checked;
  int level = 0, most_level = 0;
};

/// Threads may share it.
class LaneLikelihood {
 public:
  /// It keeps neither the plan nor the data alive. `own` has each series' values of the last swept parameters.
  LaneLikelihood(const LanePlan& plan, std::vector<double> params, std::vector<Series> series, RowMatrix own)
      : plan(plan), params_(std::move(params)), series_(std::move(series)), own_(std::move(own)) {}

  struct Sets {
    /// A row of the other swept values each.
    ConstRowMatrixMap values;
    /// One each, or none to sum over all.
    std::span<const Index> series;
    /// Results. A log-likelihood is minus infinity if the values are invalid, or the steps could not be refined enough.
    VectorMap log_likelihood;
    /// In as many of the values as it has columns.
    RowMatrixMap gradient;
  };
  /// Returns the highest level at which any agreed.
  int evaluate(Sets sets, const Stepping& stepping, Index threads, Monitor& monitor) const;

  Index series() const { return std::ssize(series_); }
  Index free() const { return plan.system.count(Arg::swept) - own_.cols(); }

  const LanePlan& plan;

 private:
  /// Pairs of a series and a row of all the swept values. A log-likelihood that failed is NaN.
  struct Items {
    Index count;
    const Index* series;
    const double* swept;
    Index directions;
    double *log_likelihood, *gradient;
  };
  int refine(const Items& items, const Stepping& stepping, Index threads, Monitor& monitor) const;
  void run(std::span<Lane> lanes, bool with_tangents, double dt, Index pieces, Index threads, Monitor& monitor) const;
  std::unique_ptr<LaneFilter> borrow(bool with_tangents, Index width) const;

  const std::vector<double> params_;
  const std::vector<Series> series_;
  const RowMatrix own_;
  /// Linking a tape can cost more than running it.
  mutable std::vector<std::unique_ptr<LaneFilter>> idle_;
  mutable std::mutex lock_;
};

}  // namespace driftwell
