#include "filters/particle/kernel.hpp"

#include "core/linalg.hpp"

namespace driftwell {
namespace {

constexpr Index kMostPeaks = 64;

}  // namespace

Kernels kernels_of(const Matrix& points, ConstVectorRef weights, double distinct, double bandwidth) {
  const double dim = double(points.cols());
  auto [clusters, labels] = find_clusters(points, weights, distinct, kMostPeaks);
  Kernels kernels{points, std::move(labels), {}};
  Vector pulls(std::ssize(clusters));
  for (Index k = 0; const Cluster& cluster : clusters) {
    const double silverman = std::pow(4 / ((dim + 2) * cluster.share * distinct), 1 / (dim + 4));
    const double width = std::min(std::isnan(bandwidth) ? silverman : bandwidth, 1.0);
    pulls[k++] = 1 - std::sqrt(1 - width * width);
    kernels.roots.push_back(Matrix::Zero(points.cols(), points.cols()));
    kernels.roots.back().topRows(cluster.root.rows()) = width * cluster.root;
  }
  for (Index a = 0; a < points.cols(); ++a) {
    for (Index i = 0; i < points.rows(); ++i)
      kernels.centres(i, a) += pulls[kernels.labels[i]] * (clusters[kernels.labels[i]].mean[a] - points(i, a));
  }
  return kernels;
}

Matrix Kernels::origins(Index first, Index count) const {
  const Index dim = centres.cols();
  Matrix made(count, dim + dim * dim);
  made.leftCols(dim) = centres.middleRows(first, count);
  for (Index k = 0; k < dim * dim; ++k) {
    for (Index i = 0; i < count; ++i) made(i, dim + k) = roots[labels[first + i]](k);
  }
  return made;
}

void Kernels::add_noise(std::span<const std::int32_t> particles, ConstMatrixRef normals, MatrixRef points) const {
  Matrix noise(points.rows(), points.cols());
  if (roots.size() == 1) multiply(normals, roots[0], noise);
  for (Index i = 0; roots.size() > 1 && i < points.rows(); ++i)
    noise.row(i) = normals.row(i).lazyProduct(roots[labels[particles[i]]]);
  points += noise;
}

Guide::Move Kernels::move(Index dim) {
  return {dim, dim * dim, 0, [dim](Terms& terms, const Exprs& normals, const Exprs& root, const Exprs&) {
            Exprs next = terms.x;
            for (Index k = 0; k < dim * dim; ++k) next[k / dim] += normals[k % dim] * root[k];
            return terms.confined(next);
          }};
}

}  // namespace driftwell
