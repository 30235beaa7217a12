#include "filters/ensemble/localisation.hpp"

#include <numbers>

#include "core/linalg.hpp"
#include "filters/roots.hpp"

namespace driftwell {

double local_log_density(const Taper& taper, std::span<const Index> columns, Matrix anomalies, Vector misses) {
  double sum = 0;
  for (Index output = 0; output < std::ssize(columns); ++output) {
    const Index own = columns[output];
    if (own < 0) continue;
    const double variance = 1 + anomalies.col(own).squaredNorm(), shrink = 1 / (1 + 1 / std::sqrt(variance));
    sum -= (misses[own] * misses[own] / variance + std::log(2 * std::numbers::pi * variance)) / 2;
    for (Index k = taper.starts[output]; k < taper.starts[output + 1]; ++k) {
      const Index other = columns[taper.neighbours[k]];
      if (other <= own) continue;
      const double gain = taper.weights[k] * anomalies.col(other).dot(anomalies.col(own)) / variance;
      misses[other] -= gain * misses[own];
      anomalies.col(other) -= shrink * gain * anomalies.col(own);
    }
  }
  return sum;
}

void regress_locally(const Taper& taper, const Matrix& anomalies, const Matrix& forecast, const Matrix& correction,
                     Matrix& points, Team& team) {
  team.for_ranges(points.cols(), [&](Index begin, Index end, Index) {
    Pacer pacer(team.monitor());
    Matrix near, gram, gain;
    for (Index state = begin; state < end; ++state) {
      const Index first = taper.starts[state], count = taper.starts[state + 1] - first;
      const Eigen::Map<const Eigen::ArrayXd> weights(&taper.weights[first], count);
      near.resize(points.rows(), count);
      for (Index k = 0; k < count; ++k) near.col(k) = std::sqrt(weights[k]) * forecast.col(taper.neighbours[first + k]);
      gram.resize(count, count);
      gain.resize(count, 1);
      multiply_transposed(near, near, gram);
      multiply_transposed(near, anomalies.col(state), gain);
      gram.diagonal().setConstant(1 + 1e-10);
      cholesky_in_place(gram);
      whiten(gram, gain.data());
      back_substitute(gram, gain);
      for (Index k = 0; k < count; ++k)
        points.col(state) += std::sqrt(weights[k]) * gain(k) * correction.col(taper.neighbours[first + k]);
      pacer.tick(double(near.size() * count));
    }
  });
}

}  // namespace driftwell
