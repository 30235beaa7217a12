#include "core/linalg.hpp"

#include <Eigen/Eigenvalues>

#include "core/errors.hpp"
#include "core/threads.hpp"

namespace driftwell {
namespace {

template <class Left>
void multiply_in_parts(const Left& a, ConstMatrixRef b, MatrixRef out) {
  constexpr Index kColumns = 256;
  if (b.cols() <= kColumns) return void(out.noalias() = a * b);
  for (Index j = 0; j < b.cols(); j += kColumns) {
    multiply_in_parts(a, b.middleCols(j, std::min(kColumns, b.cols() - j)),
                      out.middleCols(j, std::min(kColumns, b.cols() - j)));
    allow_interrupt(double(a.size()) * double(b.cols()));
  }
}

bool is_sparse(ConstMatrixRef a) {
  Index spare = a.size() / 6;
  for (Index j = 0; j < a.cols() && spare >= 0; ++j) spare -= (a.col(j).array() != 0).count();
  return spare >= 0;
}

}  // namespace

void fix_block_sizes() {
  constexpr std::ptrdiff_t kKilobyte = 1024;
  Eigen::setCpuCacheSizes(32 * kKilobyte, 512 * kKilobyte, 8192 * kKilobyte);
}

void multiply(ConstMatrixRef a, ConstMatrixRef b, MatrixRef out) {
  if (a.rows() < 16 || !is_sparse(b)) return multiply_in_parts(a, b, out);
  out.setZero();
  for (Index j = 0; j < b.cols(); ++j) {
    allow_interrupt(double(a.size()) * double(b.cols()) / 6);
    for (Index k = 0; k < b.rows(); ++k) {
      if (b(k, j) != 0) out.col(j) += b(k, j) * a.col(k);
    }
  }
}

void multiply_transposed(ConstMatrixRef a, ConstMatrixRef b, MatrixRef out) {
  multiply_in_parts(a.transpose(), b, out);
}

// Right-looking on the lower triangle, whose columns are contiguous.
double cholesky_in_place(MatrixRef a) {
  const Index n = a.rows();
  double log_sum = 0, product = 1;
  for (Index j = 0; j < n; ++j) {
    double* column = a.col(j).data();
    if (!(column[j] > 0)) return kNaN;
    allow_interrupt(double(n * n * n));
    if (product *= column[j]; product > 1e100 || product < 1e-100) log_sum += std::log(std::exchange(product, 1));
    const double scale = 1 / std::sqrt(column[j]);
    for (Index i = j; i < n; ++i) a(j, i) = column[i] = column[i] * scale;
    for (Index k = j + 1; k < n; ++k) {
      double* target = a.col(k).data();
      const double weight = -column[k];
      Index i = k;
      for (; i + kLanes <= n; i += kLanes)
        store(target + i, mul_add(Batch(weight), load(column + i), load(target + i)));
      for (; i < n; ++i) target[i] = mul_add(weight, column[i], target[i]);
    }
  }
  return log_sum + std::log(product);
}

Matrix pivoted_root(ConstMatrixRef cov, double negligible) {
  // The pivot is the first share that is nearly the largest, so that rounding does not decide it.
  constexpr double kNearlyLargest = 0.7;
  const Index size = cov.rows();
  Vector left = cov.diagonal(), shares(size), open = Vector::Ones(size);
  Matrix columns(size, size);
  Index rank = 0;
  for (; rank < size; ++rank) {
    double largest = 0;
    for (Index k = 0; k < size; ++k) {
      shares[k] = cov(k, k) > 0 && left[k] > 0 ? left[k] / cov(k, k) : 0;
      largest = std::max(largest, shares[k]);
    }
    if (!(largest > negligible)) break;
    Index pivot = 0;
    while (!(shares[pivot] >= kNearlyLargest * largest)) ++pivot;
    allow_interrupt(double(size * size * size));
    auto column = columns.col(rank);
    column = cov.col(pivot);
    if (rank > 0) column.noalias() -= columns.leftCols(rank) * columns.row(pivot).head(rank).transpose();
    column[pivot] = left[pivot];
    const double scale = 1 / std::sqrt(left[pivot]);
    for (Index k = 0; k < size; ++k) {
      column[k] *= open[k] * scale;
      // In a matrix that is slightly indefinite, a small pivot would magnify an entry past the variance that is left.
      const double most = std::max(left[k] + negligible * cov(k, k), 0.0);
      if (column[k] * column[k] > most) column[k] = std::copysign(std::sqrt(most), column[k]);
      left[k] -= column[k] * column[k];
    }
    left[pivot] = 0;
    open[pivot] = 0;
  }
  return columns.leftCols(rank).transpose();
}

std::pair<Matrix, bool> covariance_factor(ConstMatrixRef cov) {
  constexpr double kNegligibleShare = 1e-13;
  const Index size = cov.rows();
  Matrix symmetric = (cov + cov.transpose()) / 2, factor = Matrix::Zero(size, size);
  const Matrix root = pivoted_root(symmetric, kNegligibleShare * double(size));
  const Vector active = (symmetric.diagonal().array() > 0).cast<double>();
  if (double(root.rows()) == active.sum()) {
    symmetric = active.asDiagonal() * symmetric * active.asDiagonal();
    symmetric.diagonal().array() += 1 - active.array();
    if (!std::isnan(cholesky_in_place(symmetric))) {
      factor.triangularView<Eigen::Lower>() = symmetric;
      return {factor * active.asDiagonal(), true};
    }
  }
  factor.leftCols(root.rows()) = root.transpose();
  return {factor, false};
}

void symmetric_eigen(ConstMatrixRef a, Vector& values, Matrix& vectors) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(a);
  if (solver.info() != Eigen::Success || !solver.eigenvalues().allFinite()) {
    throw NumericalError(
        "A covariance overflowed, so it has no eigenvectors. Check the model's units, and give it bounds or a tighter "
        "prior.");
  }
  values = solver.eigenvalues();
  vectors = solver.eigenvectors();
}

}  // namespace driftwell
