#include "filters/mixture/focus.hpp"

#include "filters/roots.hpp"

namespace driftwell::mixture {
namespace {

/// In smoothed deviations, or distances of the farthest peak. It narrows the result by 0.5%.
constexpr double kWindowWidth = 10;
constexpr double kLightestPeak = 1e-3;
/// A repeat needs the prior to be wider than the window by the first factor, and its false noise to be the second share
/// of what is left.
constexpr double kLeastShrinking = 1.3, kLeastFalseNoise = 0.05, kEagerness = 3;

Matrix whitening(const Matrix& belief) {
  Matrix white = Matrix::Identity(belief.cols(), belief.cols());
  whiten_rows(belief.bottomRows(belief.cols()), white);
  return white;
}

}  // namespace

void History::transfer(Archive archive, const Rule& rule, const Sizes& sizes) {
  prior.transfer(archive.within("prior"), rule);
  archive("needs_truncating", needs_truncating);
  archive.length("window_size", window, rule.dim * (1 + rule.dim) + 1);
  Archive::require(window.empty() || std::ssize(window) == rule.dim * (1 + rule.dim) + 1, "window");
  archive("window", window);
  Matrix table(std::ssize(calls), 3 + sizes.outputs + sizes.inputs);
  for (Index k = 0; k < table.rows(); ++k) {
    const auto& [kind, first, second, y, u] = calls[k];
    table.row(k) << double(kind), first, second, Vector::Map(y.data(), sizes.outputs).transpose(),
        Vector::Map(u.data(), sizes.inputs).transpose();
  }
  archive.rows("calls", table);
  calls.resize(table.rows());
  for (Index k = 0; archive.reads() && k < table.rows(); ++k) {
    const Vector row = table.row(k);
    const double *const y = row.data() + 3, *const u = y + sizes.outputs;
    Archive::require(row[0] >= double(kUpdate) && row[0] <= double(kPrediction), "calls");
    calls[k] = {Kind(row[0]), row[1], row[2], {y, u}, {u, u + sizes.inputs}};
  }
  archive("log_likelihood", log_likelihood);
  archive("unresolved", unresolved);
  archive("rows", rows);
  archive("narrowing", narrowing);
  archive.optional("seen", seen, 1 + rule.dim, rule.dim);
  archive.optional("tried", tried, 1 + rule.dim, rule.dim);
}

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

double shrinking(const Matrix& before, const Matrix& after) {
  return before.bottomRows(before.cols()).lazyProduct(whitening(after)).colwise().norm().maxCoeff();
}

double separation(const Matrix& before, const Matrix& after) {
  const double shift = Matrix(before.row(0) - after.row(0)).lazyProduct(whitening(after)).norm();
  return std::max(shift, shrinking(before, after) - 1);
}

System window_system(const System& extended) {
  Terms terms(extended);
  const Index dim = extended.dim();
  const Exprs row = terms.graph.variables(dim * (1 + dim) + 1);
  Expr sum = row.back();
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

// The last entry raises the window so that its smoothed mean is 1, which keeps the likelihood.
Window window_about(const Components& smoothed) {
  const Index dim = smoothed.table.cols();
  const Matrix found = pooled(smoothed), white = whitening(found);
  double reach = 1;
  for (Index k = 0; k < smoothed.count(); ++k) {
    if (smoothed.weights[k] > kLightestPeak)
      reach =
          std::max(reach, Matrix(smoothed.table[k].row(0) - found.row(0)).lazyProduct(white).cwiseAbs().maxCoeff() / 2);
  }
  Window window{std::vector<double>(dim * (1 + dim) + 1), kWindowWidth * reach};
  Eigen::Map<Matrix>(window.row.data(), dim, 1 + dim) << found.row(0).transpose(), white / window.width;
  window.row.back() = double((white.diagonal().array() != 0).count()) / (2 * window.width * window.width);
  return window;
}

bool is_worth_repeating(const Window& window, double shrunk, double unresolved, bool eager) {
  if (eager) shrunk *= kEagerness;
  return shrunk > kLeastShrinking * window.width && shrunk * std::sqrt(unresolved) > kLeastFalseNoise;
}

}  // namespace driftwell::mixture
