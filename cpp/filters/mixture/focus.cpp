#include "filters/mixture/focus.hpp"

#include "filters/roots.hpp"

namespace driftwell::mixture {
namespace {

/// In smoothed deviations, or distances of the farthest peak. It narrows the result by 1.4%.
constexpr double kWindowWidth = 6;
constexpr double kLightestPeak = 1e-3;
/// A repeat needs the rows to have narrowed the prior by the first factor, and its false noise to be the second share
/// of what is left.
constexpr double kLeastShrinking = 1.3 * kWindowWidth, kLeastFalseNoise = 0.05, kEagerness = 3;

/// The mean, and then an upper root of the covariance.
Matrix pooled(const Components& components) {
  Table moments, whole;
  moments_of(components.table, moments);
  whole.reset(1, moments.rows(), moments.cols());
  double total = 0;
  for (Index k = 0; k < components.count(); ++k) {
    if (components.weights[k] > 0)
      absorb(whole, 0, moments, k, components.weights[k] / (total += components.weights[k]));
  }
  cholesky(whole.block<double>(0).slab(1, whole.cols()));
  return whole[0];
}

}  // namespace

System window_system(const System& extended) {
  Terms terms(extended);
  const Index dim = extended.dim();
  const Exprs row = terms.graph.variables(dim * (1 + dim));
  Expr sum = terms.graph.zero();
  for (Index j = 0; j < dim; ++j) {
    Expr miss = terms.graph.zero();
    for (Index i = 0; i <= j; ++i) miss += (terms.x[i] - row[i]) * row[dim + j * dim + i];
    sum -= 0.5 * (miss * miss);
  }
  System system = extended;
  system.periods.assign(row.size(), 0);
  system.obs_white = false;
  system.log_likelihood = terms.function({sum}, {.data = row});
  return system;
}

std::optional<std::vector<double>> window_about(const Components& smoothed, const Components& prior, double unresolved,
                                                bool eager) {
  const Index dim = prior.table.cols();
  const Matrix found = pooled(smoothed);
  Matrix white = Matrix::Identity(dim, dim);
  whiten_rows(found.bottomRows(dim), white);
  const double shrinking = pooled(prior).bottomRows(dim).lazyProduct(white).colwise().norm().maxCoeff();
  double reach = 1;
  for (Index k = 0; k < smoothed.count(); ++k) {
    if (smoothed.weights[k] > kLightestPeak)
      reach =
          std::max(reach, Matrix(smoothed.table[k].row(0) - found.row(0)).lazyProduct(white).cwiseAbs().maxCoeff() / 2);
  }
  const double boost = eager ? kEagerness : 1;
  if (!(boost * shrinking > kLeastShrinking * reach && boost * shrinking * std::sqrt(unresolved) > kLeastFalseNoise))
    return {};
  std::vector<double> row(dim * (1 + dim));
  Eigen::Map<Matrix>(row.data(), dim, 1 + dim) << found.row(0).transpose(), white / (kWindowWidth * reach);
  return row;
}

}  // namespace driftwell::mixture
