/// Rejuvenates particles that no noise would part, by Liu and West's (2001) kernel within each peak.
///
/// A particle is drawn towards its cluster's mean, and gets normal noise with a share of the cluster's covariance. That
/// keeps the weight, the mean and the covariance of every cluster.
#pragma once

#include "filters/clusters.hpp"
#include "filters/particle/guide.hpp"

namespace driftwell {

/// A normal law for each particle.
struct Kernels {
  Matrix centres;
  /// Which of the square roots each has.
  std::vector<std::int32_t> labels;
  std::vector<Matrix> roots;

  /// That of those particles' kernels.
  void add_noise(std::span<const std::int32_t> particles, ConstMatrixRef normals, MatrixRef points) const;
  /// A draw as a move for a guide, and the origins that it takes.
  static Guide::Move move(Index dim);
  Matrix origins(Index first, Index count) const;
};

/// `bandwidth` is in deviations of a cluster, and is Silverman's if it is NaN. `distinct` says how many independent
/// points the particles are worth.
Kernels kernels_of(const Matrix& points, ConstVectorRef weights, double distinct, double bandwidth);

}  // namespace driftwell
