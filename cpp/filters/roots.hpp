/// Square roots of covariances. A root R stands for R' R: its columns are the variables, and its rows are independent
/// sources of error, so stacking roots adds covariances.
#pragma once

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

using StridedRows = Eigen::Map<RowMatrix, 0, Eigen::OuterStride<>>;

/// Reduces a tall root to an upper triangular one, by Householder reflections.
///
/// Unlike Eigen's QR it swaps the largest row to the top if the top one is small, which keeps the digits of a precise
/// sensor beside a vague prior, and it leaves a zero row for each variable that the earlier ones determine.
/// Reflections reach the columns beyond their own panel together, in one pass.
class Triangulariser {
 public:
  /// A zeroed matrix to fill. Put triangular blocks last: trailing zeros in a column cost nothing.
  StridedRows stack(Index rows, Index columns);

  /// Returns the square result. What is left of variable k counts as nothing if it is no larger than `floors[k]`.
  StridedRows reduce(const Vector& floors = {});

 private:
  Index rows_ = 0, columns_ = 0, stride_ = 0;
  Buffer entries_, result_, reflectors_;
};

/// Solves root' e = v in place, for an upper triangular root. Where a pivot is zero, so is e; the largest part of v
/// that is then left unexplained, as a multiple of `floors`, is returned.
double whiten(ConstMatrixRef root, double* v, const double* floors = nullptr);

/// The same for each row of a matrix.
void whiten_rows(ConstMatrixRef root, MatrixRef rows);

/// root^-1 right in place, with zeros for the zero pivots.
void back_substitute(ConstMatrixRef root, MatrixRef right);

}  // namespace driftwell
