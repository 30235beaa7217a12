#include "filters/weighted_sums.hpp"

namespace driftwell {
namespace {

double weighted_dot(const double* w, const double* a, const double* b, Index count) {
  Batch even = 0.0, odd = 0.0;
  Index i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = mul_add(load(w + i) * load(a + i), load(b + i), even);
    odd = mul_add(load(w + i + kLanes) * load(a + i + kLanes), load(b + i + kLanes), odd);
  }
  double sum = xsimd::reduce_add(even + odd);
  for (; i < count; ++i) sum += w[i] * a[i] * b[i];
  return sum;
}

}  // namespace

void WeightedSums::measure(ConstMatrixRef offsets, ConstVectorRef weights, bool full) {
  const Index dim = offsets.cols();
  weight = weights.sum();
  first.resize(dim);
  second.resize(dim, full ? dim : 1);
  for (Index j = 0; j < dim; ++j) {
    first[j] = weights.dot(offsets.col(j));
    for (Index k = full ? 0 : j; k <= j; ++k) {
      const double sum = weighted_dot(weights.data(), offsets.col(j).data(), offsets.col(k).data(), weights.size());
      full ? second(j, k) = second(k, j) = sum : second(j, 0) = sum;
    }
  }
}

Matrix WeightedSums::cov() const {
  const Vector offset = mean();
  Matrix result = second / weight;
  for (Index j = 0; j < second.rows(); ++j) {
    for (Index k = 0; k < second.cols(); ++k) result(j, k) -= offset[j] * offset[second.cols() > 1 ? k : j];
    double& variance = result(j, second.cols() > 1 ? j : 0);
    variance = std::max(variance, 0.0);
  }
  return result;
}

void write_moments(const Report& report, const Sizes& sizes, const Vector& mean, const Matrix& cov) {
  if (report.mean) std::copy_n(mean.data(), sizes.shown, report.mean);
  for (Index k = 0; report.std && k < sizes.shown; ++k) report.std[k] = std::sqrt(cov(k, cov.cols() > 1 ? k : 0));
  if (report.cov) Eigen::Map<Matrix>(report.cov, sizes.dim, sizes.dim) = cov.topLeftCorner(sizes.dim, sizes.dim);
}

void write_quantiles(const Report& report, const Sizes& sizes, ConstMatrixRef points, ConstVectorRef weights) {
  if (!report.quantiles) return;
  std::vector<std::pair<double, double>> sorted(points.rows());
  for (Index k = 0; k < sizes.shown; ++k) {
    for (Index i = 0; i < points.rows(); ++i) sorted[i] = {points(i, k), weights[i]};
    std::ranges::sort(sorted);
    for (Index i = 1; i < points.rows(); ++i) sorted[i].second += sorted[i - 1].second;
    for (double* out = report.quantiles + k; const double level : report.asked->levels) {
      const auto found =
          std::ranges::lower_bound(sorted, level * sorted.back().second, {}, &std::pair<double, double>::second);
      *std::exchange(out, out + sizes.shown) = found->first;
    }
  }
}

void write_points(const Report& report, const Sizes& sizes, ConstMatrixRef points, ConstVectorRef weights) {
  write_quantiles(report, sizes, points, weights);
  if (!report.mean) return;
  WeightedSums sums;
  sums.measure(points.leftCols(sizes.shown).rowwise() - points.row(0).head(sizes.shown), weights, report.cov);
  write_moments(report, sizes, points.row(0).head(sizes.shown).transpose() + sums.mean(), sums.cov());
}

}  // namespace driftwell
