#pragma once

#include "filters/coefficients.hpp"
#include "filters/filter.hpp"

namespace driftwell {

/// The outputs' means, then the variances of their errors.
inline Exprs output_moments(Terms& terms) {
  const Exprs errors = terms.graph.variables(terms.system.obs_noises());
  Exprs values = terms.call(terms.system.observe, terms.x, terms.t);
  for (const Gradient& row :
       sparse_jacobian(terms.call(terms.system.obs_noise, terms.x, terms.t, {.draws = errors}), errors)) {
    values.push_back(terms.graph.zero());
    for (const Partial& entry : row) values.back() += entry.value * entry.value;
  }
  return values;
}

/// Predicts a row from weighted points, for outputs that follow a distribution of their own.
class RowMoments {
 public:
  /// None unless the system has both outputs and a likelihood.
  static std::optional<RowMoments> of(const System& system, Index points) {
    if (!system.log_likelihood || system.observe.results() == 0) return {};
    Terms terms(system);
    return RowMoments(PointMap(terms, output_moments(terms), points));
  }

  void load(Params params) { map_.load(params); }

  void write(ConstMatrixRef points, ConstVectorRef weights, const Observation& row, const Report& report) {
    if (!report.predicted) return;
    const Index outputs = map_.results() / 2;
    values_.resize(points.rows(), 2 * outputs);
    map_(points, row.time, row.u, values_);
    const auto mean = [&](const auto& column) {
      return (weights.array() > 0).select(weights.array() * column, 0.0).sum() / weights.sum();
    };
    for (Index k = 0; k < outputs; ++k) {
      values_.col(k).array() -= report.predicted[k] = mean(values_.col(k).array());
      for (Index j = report.predicted_cov ? 0 : k; j <= k; ++j) {
        const double cov = mean(values_.col(j).array() * values_.col(k).array()) +
                           (j == k ? mean(values_.col(outputs + k).array()) : 0);
        if (j == k && report.predicted_var) report.predicted_var[k] = cov;
        if (report.predicted_cov) report.predicted_cov[k * outputs + j] = report.predicted_cov[j * outputs + k] = cov;
      }
    }
  }

 private:
  explicit RowMoments(PointMap map) : map_(std::move(map)) {}

  /// The outputs' means, then their variances.
  PointMap map_;
  Matrix values_;
};

}  // namespace driftwell
