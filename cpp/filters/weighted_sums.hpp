#pragma once

#include "filters/filter.hpp"

namespace driftwell {

/// Weighted sums about a reference point near the mean, which can be added group by group.
struct WeightedSums {
  double weight = 0;
  Vector first;
  /// Square, or one column for the diagonal alone.
  Matrix second;

  void measure(ConstMatrixRef offsets, ConstVectorRef weights, bool full);
  void operator+=(const WeightedSums& other) {
    weight += other.weight;
    first += other.first;
    second += other.second;
  }

  /// The mean's offset from the reference, and the covariance.
  Vector mean() const { return first / weight; }
  Matrix cov() const;
};

/// Writes a belief with a full covariance, or with its diagonal alone in one column.
void write_moments(const Report& report, const Sizes& sizes, const Vector& mean, const Matrix& cov);

/// Writes any quantiles of weighted points, one a row; and those with the moments.
void write_quantiles(const Report& report, const Sizes& sizes, ConstMatrixRef points, ConstVectorRef weights);
void write_points(const Report& report, const Sizes& sizes, ConstMatrixRef points, ConstVectorRef weights);

}  // namespace driftwell
