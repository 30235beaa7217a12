#include "filters/particle/genealogy.hpp"

#include <numeric>

#include "core/linalg.hpp"
#include "filters/gaussian/sigma_points.hpp"
#include "filters/roots.hpp"

namespace driftwell {
namespace {

constexpr Index kLongestLag = 60;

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

void Genealogy::add(const Matrix& points, const Vector& weights, Parents parents) {
  rows_.push_back({points, weights, std::move(parents)});
}

void Genealogy::smooth(const Report& report, const Sizes& sizes, Pacer& pacer) const {
  const Index count = rows_[0].points.rows(), size = rows_[0].points.cols(), last = std::ssize(rows_) - 1;
  std::vector<Belief> smoothed(rows_.size());
  Triangulariser triangulariser;
  Matrix pairs(count, 2 * size), carried(size, size);
  Parents ancestors(count);
  Vector merged(count);
  for (Index anchor = last, pending = last; pending >= 0;) {
    const Vector weights = rows_[anchor].weights / rows_[anchor].weights.sum();
    const double enough = 1 / weights.squaredNorm() / 20;
    std::iota(ancestors.begin(), ancestors.end(), 0);
    Index row = anchor;
    for (; row >= 0; --row) {
      if (const Parents* parents = row < anchor ? &rows_[row + 1].parents : nullptr; parents && !parents->empty()) {
        merged.setZero();
        for (Index i = 0; i < count; ++i) merged[ancestors[i] = (*parents)[ancestors[i]]] += weights[i];
        if (row < anchor - 1 && 1 / merged.squaredNorm() < enough) break;
      }
      if (anchor - row > kLongestLag) break;
      if (row > pending) continue;

      pairs.leftCols(size) = rows_[anchor].points;
      for (Index k = 0; k < size; ++k) {
        for (Index i = 0; i < count; ++i) pairs(i, size + k) = rows_[row].points(ancestors[i], k);
      }
      Vector mean = Vector::Zero(2 * size);
      add_transposed_product(pairs, weights.data(), mean.data());
      pairs.rowwise() -= mean.transpose();
      WeightedSums sums;
      sums.measure(pairs, weights, true);
      const Matrix root = pivoted_root(sums.cov());
      triangulariser.stack(root.rows(), 2 * size) = root;
      const Matrix joint = triangulariser.reduce(1e-6 * root.leftCols(size).colwise().norm());
      if (row == last) smoothed[last] = {mean.head(size), joint.topLeftCorner(size, size)};

      Matrix gain = joint.topRightCorner(size, size);
      back_substitute(joint.topLeftCorner(size, size), gain);
      const Vector surprise = smoothed[anchor].mean - mean.head(size);
      add_transposed_product(gain, surprise.data(), mean.data() + size);
      multiply(smoothed[anchor].root, gain, carried);
      triangulariser.stack(2 * size, size) << carried, joint.bottomRightCorner(size, size);
      smoothed[row] = {mean.tail(size), triangulariser.reduce()};
      report.at(row, sizes).set_belief(sizes, smoothed[row].mean.data(), smoothed[row].root);
      pending = row - 1;
      pacer.tick(double(count * size * size));
    }
    anchor -= std::max<Index>((anchor - row) / 3, 1);
  }
}

}  // namespace driftwell
