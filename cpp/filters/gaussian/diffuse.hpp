/// The exact diffuse start (Durbin and Koopman, 2012, chapter 5), on square roots.
///
/// *Flat* rows of a root are sources of error whose variance is infinite. A variable that they reach says nothing of
/// the other sources, and only fixes one flat source in terms of those. So Gaussian elimination takes the place of a
/// reflection in its column.
#pragma once

#include "filters/filter.hpp"
#include "filters/roots.hpp"

namespace driftwell {

/// The flat row that a column has used up.
struct FlatPivot {
  Index column;
  Eigen::RowVectorXd row;
};

/// Clears the first `count` columns of `flat`, and those of `stack` that it reaches. What is left of it stays in
/// `flat`.
std::vector<FlatPivot> eliminate_flat(Matrix& flat, StridedRows stack, Index count);
/// Completes the triangular root that the stack was then reduced to.
void insert_pivots(const std::vector<FlatPivot>& pivots, StridedRows root);

/// Zeroes what is only rounding beside entries of that size, and drops the empty rows.
void tidy_flat(Matrix& flat, double size);
/// Makes infinite the deviations and covariances that flat rows reach.
void report_flat(const Matrix& flat, const Sizes& sizes, const Report& report);

}  // namespace driftwell
