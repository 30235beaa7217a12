#pragma once

#include "density/operator.hpp"

namespace driftwell::density {

/// A cheap stand-in for (I - h L)^-1: the product over the axes of (I - h A_k)^-1, where A_k is the three-point,
/// exponentially fitted operator along axis k. Each factor is an M-matrix, so it needs no pivoting and conserves mass.
class AlternatingSolver {
 public:
  explicit AlternatingSolver(const FokkerPlanckOperator& generator) : mutation_(generator), grid_(generator.grid) {}

  /// `growth`, if given, holds each cell's growth rate, of which the negative part is taken implicitly too.
  void factor(Team& team, double h, bool transposed, const double* growth = nullptr);
  void solve(Team& team, double* state);

 private:
  void factor_lines(int axis, Index bundle, const double* growth, double* scratch);
  void solve_lines(int axis, Index bundle, double* state, double* scratch) const;
  void for_bundles(Team& team, int axis, const std::function<void(Index, double*)>& work);
  /// A periodic axis has two more rows, for the corners of its matrix.
  Index rows_of(int axis) const { return grid_.axes[axis].is_periodic() ? 5 : 3; }
  Index bundle_size(int axis) const { return (rows_of(axis) * grid_.axes[axis].cells + 2) * kLanes; }

  const FokkerPlanckOperator& mutation_;
  const Grid& grid_;
  double h_ = 0;
  bool transposed_ = false;
  std::array<Buffer, kMostAxes> factors_;
  std::vector<Buffer> scratch_;
};

}  // namespace driftwell::density
