/// Takes filters through data: a whole batch, or one row at a time.
#pragma once

#include "filters/filter.hpp"

namespace driftwell {

/// Each array has the series on its first axis and the rows on its second.
struct Batches {
  Index series;
  const double* y;
  Report report;
  double* log_density;
};

/// Filters or smooths every series from `prior`, which a lone one uses up, and returns the first warning. The
/// timeline's first knot is the time of the prior.
std::string run_batches(Filter& prior, const Timeline& timeline, const Batches& batches, bool smooth, Index threads,
                        Monitor& monitor);

/// A filter with its clock. A batch is this in a loop, so the two agree row for row.
class Stream {
 public:
  Stream(std::shared_ptr<Filter> filter, double time, std::vector<double> inputs);
  Stream(const Stream& other);

  Filter& filter() const { return *filter_; }
  double time() const { return time_; }
  double log_likelihood() const { return log_likelihood_; }

  /// Moves to `time`, where `u` takes over unless it is null.
  void advance(double time, const double* u, Context context);
  /// Takes the row at the present time.
  double update(const double* y, const Report& report, Context context, Index ahead = 0, const double* later = nullptr);
  /// Throws if the row at `time` could not be taken.
  void check(double time, const double* y) const;

  /// Runs through a timeline, with one row of `y` for each saved time.
  void run(const Timeline& timeline, const double* y, const Report& report, double* log_density, Context context,
           double share);

 private:
  void fire(Index event, Context context);

  std::shared_ptr<Filter> filter_;
  std::vector<double> inputs_;
  double time_, last_row_, log_likelihood_ = 0;
  /// A prediction was cut short, so the belief is of no one time.
  bool interrupted_ = false;
  /// The totals are still those of the last row.
  bool holds_totals_ = false;
};

}  // namespace driftwell
