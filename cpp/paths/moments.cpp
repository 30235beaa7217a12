#include "paths/moments.hpp"

#include "core/errors.hpp"

namespace driftwell {

Moments::Moments(Index times, Index dim, bool full)
    : mean(RowMatrix::Zero(times, dim)), scatter(RowMatrix::Zero(times, full ? dim * dim : dim)) {}

void Moments::measure(Index row, const double* states, const double* keep, Index width, double* work) {
  const Index dim = mean.cols(), anchor = std::find(keep, keep + width, 1.0) - keep;
  if (anchor == width) return;
  const auto centre_on = [&](Index k, double centre) {
    Batch sum = 0.0;
    for (Index i = 0; i < width; i += kLanes) {
      const Batch offset = xsimd::select(load(keep + i) > 0.0, load(states + k * width + i) - centre, Batch(0.0));
      store(work + k * width + i, offset);
      sum += offset;
    }
    return xsimd::reduce_add(sum);
  };
  for (Index k = 0; k < dim; ++k) {
    const double reference = states[k * width + anchor];  // so that equal states have exactly no spread
    mean(row, k) = reference + centre_on(k, reference) / count;
    centre_on(k, mean(row, k));
  }
  const auto dot = [&](Index j, Index k) {
    Batch sum = 0.0;
    for (Index i = 0; i < width; i += kLanes)
      sum = mul_add(load(work + j * width + i), load(work + k * width + i), sum);
    return xsimd::reduce_add(sum);
  };
  for (Index j = 0; j < dim; ++j) {
    if (scatter.cols() == dim) {
      scatter(row, j) = dot(j, j);
    } else {
      for (Index k = 0; k <= j; ++k) scatter(row, j * dim + k) = scatter(row, k * dim + j) = dot(j, k);
    }
  }
}

void Moments::merge(const Moments& other) {
  if (other.count == 0) return;
  if (count == 0) return void(*this = other);
  expect(other.mean.rows() == mean.rows() && other.mean.cols() == mean.cols() && other.scatter.cols() == scatter.cols(),
         "moments of one shape");
  const Index dim = mean.cols();
  const double share = other.count / (count + other.count), weight = count * share;
  const RowMatrix gap = other.mean - mean;
  scatter += other.scatter;
  if (scatter.cols() == dim) {
    scatter += weight * gap.cwiseAbs2();
  } else {
    for (Index row = 0; row < mean.rows(); ++row) {
      for (Index j = 0; j < dim; ++j) {
        for (Index k = 0; k < dim; ++k) scatter(row, j * dim + k) += weight * (gap(row, j) * gap(row, k));
      }
    }
  }
  mean += share * gap;
  count += other.count;
}

void MomentTree::add(Index place, Moments moments) {
  int level = 0;
  for (Index nodes = leaves_; nodes > 1; nodes = ceil_div(nodes, 2), place /= 2, ++level) {
    if ((place ^ 1) >= nodes) continue;
    std::unique_lock lock(lock_);
    auto sibling = waiting_.extract({level, place ^ 1});
    if (!sibling) return void(waiting_.emplace(std::pair(level, place), std::move(moments)));
    lock.unlock();
    if (place % 2) std::swap(moments, sibling.mapped());
    moments.merge(sibling.mapped());
  }
  root_ = std::move(moments);
}

}  // namespace driftwell
