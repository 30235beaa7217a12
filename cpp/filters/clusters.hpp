/// Finds the separate peaks among weighted points.
#pragma once

#include <vector>

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

struct Cluster {
  double share;
  Vector mean;
  /// Of the covariance, with as many rows as its rank.
  Matrix root;
};

struct Clustering {
  std::vector<Cluster> clusters;
  /// Of each point.
  std::vector<std::int32_t> labels;
};

/// Cuts the points, one a row, along a state or a principal axis, for as long as two Gaussians explain a cluster
/// clearly better than one. That never happens to a normal or a uniform cloud. `distinct` says how many independent
/// points they are worth.
Clustering find_clusters(ConstMatrixRef points, ConstVectorRef weights, double distinct, Index most);

}  // namespace driftwell
