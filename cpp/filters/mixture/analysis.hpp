/// Conditions a mixture on a row.
///
/// Components near the data are split until the outputs are gentle across them. Each is then updated in its own z,
/// where the prior is standard normal, with the fit taken about its posterior until that rests (Garcia-Fernandez et
/// al., 2015). Under normal errors that is a Kalman update, in which the terms above degree 1 count as error, followed
/// by the first-order effects of curvature. Under any other law it is Newton's method on the expected log-likelihood.
#pragma once

#include "filters/mixture/splitting.hpp"
#include "filters/observation_noise.hpp"

namespace driftwell::mixture {

class Analysis {
 public:
  explicit Analysis(Terms& terms);

  void load(Params params);

  struct Outcome {
    double log_density, unresolved;
    /// The share of what is unresolved that may hide a peak. It is small if many components came to rest on each.
    double unconfirmed;
  };
  /// None if the whole row is missing.
  std::optional<Outcome> update(Components& components, const Observation& row, const Setting& setting);

  /// The errors of the last row, if they are normal.
  ObservationNoise errors;

 private:
  /// Where z is taken to lie, and what the fit there makes of it: z is the `posterior` of v, and v the `adjustment` of
  /// a standard normal. All three have the shape of a component.
  template <class V>
  struct Estimate {
    Block<V> about, posterior, adjustment;
  };
  /// Sets the fit's evidence and nearness, and the estimate unless that is null.
  template <class V>
  void condition(const Rule& rule, Block<V> fit, const double* y, const Estimate<V>* estimate);
  template <class V>
  void condition_on_normal(const Rule& rule, Block<V> fit, const double* y, const Estimate<V>* estimate);
  /// The values at some states, with angles unwrapped.
  template <class V>
  Block<V> values_at(Block<V> states, const Observation& row, Scratch<V>& scratch);
  /// The largest log-likelihood among the values.
  template <class V>
  V best_likelihood(Block<V> values, const double* y);

  /// Sets `posteriors_`, `adjustments_` and the evidence of `fits_`. Returns the log weights by the prior's fit.
  Eigen::ArrayXd iterate(const Components& components, const Observation& row, const Setting& setting);

  bool is_normal_;
  std::vector<double> periods_, floors_;
  PointMap map_;
  Table fits_, abouts_, posteriors_, adjustments_, states_, maps_;
};

}  // namespace driftwell::mixture
