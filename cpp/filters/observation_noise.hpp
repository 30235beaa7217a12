#pragma once

#include "filters/coefficients.hpp"
#include "filters/filter.hpp"
#include "filters/roots.hpp"

namespace driftwell {

/// The Gaussian errors of one row, for the entries that are not missing.
class ObservationNoise {
 public:
  /// A filter that `weighs` by the likelihood, if there is one, needs only to know which entries are there.
  explicit ObservationNoise(const System& system, bool weighs = false);

  void load(Params params) { entries_.load(params); }

  /// Returns whether the errors, or the entries that are there, differ from the last row's. Errors that depend on
  /// the state are taken at `x`.
  bool read(const Observation& row, const double* x = nullptr);

  const std::vector<Index>& seen() const { return seen_; }
  Index count() const { return std::ssize(seen_); }
  bool is_diagonal() const { return diagonal_; }
  /// Of every output. Under White noise, a row with no interval has none.
  const Vector& deviations() const { return deviations_; }
  /// Upper triangular, for the entries that are there.
  const Matrix& root();

  /// Adds the errors to a report's prediction.
  void widen(const Report& report);

 private:
  ObservationNoise(Terms&& terms, bool is_needed);
  ObservationNoise(Terms& terms, SparseEntries entries);
  Matrix full_root();

  Coefficients entries_;
  std::vector<std::pair<Index, Index>> places_;
  Index outputs_, noises_;
  bool white_, diagonal_ = true, has_root_ = false;
  double interval_ = kNaN, scale_ = 1;
  std::vector<Index> seen_;
  Vector deviations_;
  Matrix root_;
  Triangulariser triangulariser_;
};

/// The share of the ordinary gain that moves the mean under the (r, s) family, along a direction in which the errors
/// (over r) make up `noise_share` of the innovation's variance. It is 1 for s = 0.
double gain_factor(double noise_share, double r, double s);

}  // namespace driftwell
