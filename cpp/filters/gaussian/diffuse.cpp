#include "filters/gaussian/diffuse.hpp"

namespace driftwell {
namespace {

constexpr double kFlatRounding = 1e-11;

void drop_row(Matrix& matrix, Index row) {
  matrix.row(row) = matrix.row(matrix.rows() - 1);
  matrix.conservativeResize(matrix.rows() - 1, Eigen::NoChange);
}

}  // namespace

std::vector<FlatPivot> eliminate_flat(Matrix& flat, StridedRows stack, Index count) {
  std::vector<FlatPivot> pivots;
  const Eigen::RowVectorXd sizes = flat.colwise().norm();
  for (Index k = 0; k < count && flat.rows() > 0; ++k) {
    const double norm = flat.col(k).norm();
    if (!(norm > kFlatRounding * sizes[k])) continue;
    // A reflection leaves the column in the first row alone.
    Vector normal = flat.col(k);
    normal[0] += std::copysign(norm, normal[0]);
    const Eigen::RowVectorXd along = (flat.array().colwise() * normal.array()).colwise().sum();
    flat -= (2 / normal.squaredNorm()) * normal * along;
    Eigen::RowVectorXd row = flat(0, k) > 0 ? flat.row(0).eval() : -flat.row(0);
    row.head(k).setZero();
    for (Index i = 0; i < stack.rows(); ++i) stack.row(i) -= stack(i, k) / row[k] * row;
    stack.col(k).setZero();
    pivots.push_back({k, row});
    drop_row(flat, 0);
  }
  const Index rest = flat.cols() - count;
  flat = flat.rightCols(rest).eval();
  if (rest > 0) tidy_flat(flat, sizes.tail(rest).maxCoeff());
  return pivots;
}

void insert_pivots(const std::vector<FlatPivot>& pivots, StridedRows root) {
  for (const auto& [column, row] : pivots) root.row(column) = row;
}

void tidy_flat(Matrix& flat, double size) {
  flat = (flat.array().abs() > kFlatRounding * size).select(flat, 0.0);
  for (Index row = flat.rows() - 1; row >= 0; --row) {
    if (flat.row(row).isZero(0)) drop_row(flat, row);
  }
}

void report_flat(const Matrix& flat, const Sizes& sizes, const Report& report) {
  for (Index k = 0; flat.rows() > 0 && k < sizes.shown; ++k) {
    if (report.std && !flat.col(k).isZero(0)) report.std[k] = kInfinity;
    for (Index j = 0; report.cov && k < sizes.dim && j < sizes.dim; ++j) {
      const double product = flat.col(k).dot(flat.col(j));
      if (std::abs(product) > kFlatRounding * flat.col(k).norm() * flat.col(j).norm())
        report.cov[k * sizes.dim + j] = product * kInfinity;
    }
  }
}

}  // namespace driftwell
