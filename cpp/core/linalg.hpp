/// Dense decompositions. They stay in one unit, since Eigen's take long to compile.
#pragma once

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// Call once, before any product. Eigen would size its blocks by the processor's caches, and they decide its rounding.
void fix_block_sizes();

/// out = a b, which skips the zeros of a sparse b. Eigen's general product is instantiated here, once.
void multiply(ConstMatrixRef a, ConstMatrixRef b, MatrixRef out);

/// out = a' b.
void multiply_transposed(ConstMatrixRef a, ConstMatrixRef b, MatrixRef out);

/// y += a' x. For the few entries of a small filter, Eigen's kernel takes longer to set up than to run.
inline void add_transposed_product(const Matrix& a, const double* x, double* y) {
  const Index rows = a.rows();
  for (Index j = 0; j < a.cols(); ++j) {
    const double* column = a.data() + j * rows;
    double sum = 0;
    Index i = 0;
    if (rows >= 2 * kLanes) {
      Batch sums = 0.0;
      for (; i + kLanes <= rows; i += kLanes) sums = mul_add(load(column + i), load(x + i), sums);
      sum = xsimd::reduce_add(sums);
    }
    for (; i < rows; ++i) sum = mul_add(column[i], x[i], sum);
    y[j] += sum;
  }
}

/// Overwrites the upper triangle of a positive definite matrix with R, where a = R' R. Returns log det a, or NaN.
double cholesky_in_place(MatrixRef a);

/// R with R' R = cov, for a positive semi-definite matrix, with as many rows as its rank. It is Cholesky's method,
/// pivoted on the share of each variance that is left, and it stops when no share is above `negligible`.
Matrix pivoted_root(ConstMatrixRef cov, double negligible);
/// With only rounding counted as negligible.
inline Matrix pivoted_root(ConstMatrixRef cov) { return pivoted_root(cov, 4 * double(cov.rows()) * kEpsilon); }

/// A square L with L L' = cov, and whether the states with any variance have a positive definite one. If so it is
/// Cholesky's, and otherwise the pivoted root followed by columns of zeros. Eigenvectors would do too, but their signs
/// follow the processor's rounding, and the factor decides random draws.
std::pair<Matrix, bool> covariance_factor(ConstMatrixRef cov);

/// Of a symmetric matrix, whose lower triangle is read. The values rise. Throws NumericalError if it fails.
void symmetric_eigen(ConstMatrixRef a, Vector& values, Matrix& vectors);

}  // namespace driftwell
