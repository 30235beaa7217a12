/// Takes filters through data: a whole batch, or one row at a time.
#pragma once

#include "filters/innovations.hpp"

namespace driftwell {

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

  /// Runs through a timeline, with one row of `y` for each saved time. With a `lag`, each row's belief is then replaced
  /// by the one given so many later rows.
  void run(const Timeline& timeline, const double* y, const Report& report, double* log_density, Context context,
           double share, std::optional<Index> lag = {});

  void transfer(Archive archive);
  /// As in Filter.
  void rewind();

 private:
  void fire(Index event, Context context);

  std::shared_ptr<Filter> filter_;
  /// Now, and at the last row.
  std::vector<double> inputs_, row_inputs_;
  double time_, last_row_, log_likelihood_ = 0;
  /// A prediction was cut short, so the belief is of no one time.
  bool interrupted_ = false;
  /// The totals are still those of the last row.
  bool holds_totals_ = false;
  InnovationCheck innovations_;
};

/// Each array has the series on its first axis and the rows on its second.
struct Batches {
  Index series;
  const double* y;
  Report report;
  double* log_density;
  /// As in `Stream::run`.
  std::optional<Index> lag;
  /// One a series, or none.
  std::span<Script> scripts;
};

/// Filters or smooths every series from `prior`, and returns the first warning. A lone series moves the prior itself,
/// and others move copies. The timeline's first knot is the time of the prior.
std::string run_batches(Stream& prior, const Timeline& timeline, const Batches& batches, Index threads,
                        Monitor& monitor);

}  // namespace driftwell
