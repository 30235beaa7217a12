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

/// The particles of every row and whom they descend from, for smoothing.
///
/// Tracing the last particles back is exact but soon leaves one ancestor. So each row is weighted by the latest row
/// whose ancestors in it are still many, and what the rows beyond that one add is passed back by linear regression.
class Genealogy {
 public:
  using Parents = std::vector<std::int32_t>;

  /// `parents` indexes the previous row's particles, and is empty if they were not resampled.
  void add(const Matrix& points, const Vector& weights, Parents parents);
  void smooth(const Report& report, const Sizes& sizes, Pacer& pacer) const;

 private:
  struct Generation {
    Matrix points;
    Vector weights;
    Parents parents;
  };
  std::vector<Generation> rows_;
};

}  // namespace driftwell
