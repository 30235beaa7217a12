#include "filters/gaussian/sigma_points.hpp"

namespace driftwell {

Vector place_points(const Vector& mean, ConstMatrixRef root, const System& system, MatrixRef points) {
  const Index size = mean.size();
  Vector radii = Vector::Constant(size, kRadius);
  points.row(0) = mean;
  for (Index k = 0; k < size; ++k) {
    const double lower = system.lower[k], upper = system.upper[k];
    if (lower == -kInfinity && upper == kInfinity) continue;
    // A belief with any spread cannot have its mean on a bound, and the points need some room.
    const double margin = 0.02 * std::min(root.col(k).norm(), upper - lower);
    const double centre = points(0, k) = std::clamp(mean[k], lower + margin, upper - margin);
    const double room = 0.9 * std::min(centre - lower, upper - centre);
    for (Index i = 0; i < size; ++i) {
      if (room > 0 && radii[i] * std::abs(root(i, k)) > room) radii[i] = room / std::abs(root(i, k));
    }
  }
  for (Index k = 0; k < size; ++k) {
    for (Index i = 0; i < size; ++i) {
      points(1 + i, k) = points(0, k) + radii[i] * root(i, k);
      points(1 + size + i, k) = points(0, k) - radii[i] * root(i, k);
    }
  }
  return radii;
}

void summarise_points(ConstMatrixRef values, const Vector& radii, Image& image) {
  const Index size = values.rows() / 2;
  const auto out = values.middleRows(1, size), back = values.bottomRows(size);
  image.slope = (out - back).array().colwise() / (2 * radii.array());
  image.rest = ((out.rowwise() - values.row(0)) + (back.rowwise() - values.row(0))) / (2 * kRadius);
  image.mean = values.row(0) + image.rest.colwise().sum() / kRadius;
}

}  // namespace driftwell
