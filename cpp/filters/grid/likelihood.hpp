#pragma once

#include "density/grid.hpp"
#include "filters/observation_noise.hpp"
#include "filters/row_moments.hpp"

namespace driftwell {

/// What a row of data says of each cell and atom of a grid. Masses here are a whole state that sums to 1.
class GridLikelihood {
 public:
  GridLikelihood(const System& system, const density::Grid& grid, double r, double s);

  /// Makes the arrays of the grid's size.
  void start(Params params, const density::Grid& grid);

  /// Reads a row and reports its prediction. Returns whether any entry is there.
  bool read(const Observation& row, const double* masses, const Report& report, Team& team);

  /// Applies the row's selection to `masses`, writes the factor on each to `weights`, and returns the log of the
  /// predictive density.
  double select(double time, double* masses, double* weights, Team& team);

 private:
  void predict(const double* masses, const Report& report, Team& team);
  void whiten_errors(const Observation& row);
  /// The weights exp(power log_likelihoods + tilt . errors), scaled so that their mean is 1, and the log of that scale.
  double weigh(double power, const double* tilt, const double* masses, double* weights, Team& team) const;
  Buffer solve_tilt(const double* masses, double* weights, Team& team) const;

  const System* system_;
  double r_, s_;
  Index size_;
  ObservationNoise obs_noise_;
  PointMap map_;
  std::optional<RowMoments> row_moments_;
  bool tabulated_ = false;
  /// One row a cell or atom. The padding repeats a cell.
  Matrix points_, values_, errors_;
  Vector log_likelihoods_;
  double constant_ = 0;
};

}  // namespace driftwell
