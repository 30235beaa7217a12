/// The linear algebra of an ensemble's update. Matrices have one member a row.
#pragma once

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// The singular directions of a matrix S, from whichever of S' S and S S' is smaller.
struct Subspace {
  /// S V, for orthonormal V. Its columns are orthogonal, with squared norms `values`.
  Matrix basis;
  Vector values;
  /// probes V.
  Matrix projected;
  /// The squared distance of the first probe from the span of V.
  double unexplained = 0;

  void find(ConstMatrixRef s, ConstMatrixRef probes);

 private:
  Matrix gram_, vectors_, work_;
};

/// One Kalman update of the (r, s) family, as weights on the ensemble's own anomalies.
class Analysis {
 public:
  /// `outputs` holds the anomalies of the outputs, whitened and divided by sqrt(members - 1). Rows beyond `members`
  /// only add to the covariance. `probes` holds the whitened innovation, and for a stochastic update, a row of centred
  /// unit normals for each member.
  void solve(ConstMatrixRef outputs, ConstMatrixRef probes, Index members, double r, double s);

  /// Adds the update to `points`, given their `anomalies` with the same extra rows.
  void apply(ConstMatrixRef anomalies, MatrixRef points);

  /// Of the whitened innovation.
  double log_density() const { return log_density_; }
  /// About the largest ratio of the ensemble's variance to the errors'.
  double sharpness() const { return sharpness_; }

 private:
  /// The usual case, at a third of the cost: no eigenvectors, and weights on the anomalies themselves.
  bool solve_by_products(ConstMatrixRef outputs, ConstMatrixRef innovation, double r);

  Subspace subspace_;
  bool by_products_ = false;
  Matrix gram_, factor_, work_;
  Matrix weights_, coordinates_, change_;
  double log_density_ = 0, sharpness_ = 0;
};

/// Mixes the members by a uniformly random rotation that keeps their mean. `normals` is members x members.
void rotate_anomalies(MatrixRef anomalies, Matrix& normals);

}  // namespace driftwell
