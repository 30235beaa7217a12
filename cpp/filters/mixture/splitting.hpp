/// Splits components until a function is nearly quadratic, and gently so, across each one that matters.
///
/// Of each output's variance, take the share e above degree 1 and the share e3 above degree 2. The bend is carried, so
/// it costs e^2, while the rest is lost. Of K components, one with the share w is split if
/// w (e^2 + e3) > tol / sqrt(K).
#pragma once

#include "filters/coefficients.hpp"
#include "filters/mixture/components.hpp"

namespace driftwell::mixture {

/// A component's entry in a table of fits has a column for each output, and one that marks the points that left the
/// finite numbers. The row after the coefficients holds the weight of each column's squares. The last column goes on
/// with these.
enum Verdict {
  kMisfit = 1,
  /// The share of the component that stayed finite, and whether all its points did.
  kKept,
  kIsWhole,
  /// In an update: the log of the row's density, and the same but for the width of the prediction.
  kEvidence,
  kNearness,
  kVerdictRows,
};

template <class V>
V& verdict(Block<V> fit, Verdict which) {
  return fit(fit.rows - kVerdictRows + which, fit.cols - 1);
}
inline double& verdict(const Table& fits, Index k, Verdict which) {
  return fits[k].coeffRef(fits.rows() - kVerdictRows + which, fits.cols() - 1);
}

/// Fits values at the points, which it spoils, and judges the fit. `floors` has the variance that each output gains
/// besides, and is infinite for one that does not count. The quadratic part of a `log_density` is exact, so its degrees
/// count one higher and its linear part not at all.
template <class V>
void assess(const Rule& rule, Block<V> values, const double* floors, bool log_density, Block<V> fit);

/// Takes angles the short way round from the first point's.
template <class V>
void unwrap(Block<V> values, std::span<const double> periods) {
  for (Index a = 0; a < std::ssize(periods); ++a) {
    for (Index p = 1; periods[a] > 0 && p < values.rows; ++p)
      values(p, a) = values(0, a) + wrapped(values(p, a) - values(0, a), periods[a]);
  }
}

/// A function to be resolved.
struct Target {
  Index outputs;
  /// Writes the fit of each component.
  std::function<void(const Components& components, Table& fits)> fill;
  /// Whether the fits have evidence, by which only the components near the data matter.
  bool weighs = false, log_density = false;

  void look(const Rule& rule, const Components& components, Table& fits) const {
    fits.reset(components.count(), rule.points + kVerdictRows, outputs + 1);
    fill(components, fits);
  }
};

/// The values of a map at the points of some components.
template <class V>
Block<V> values_of(PointMap& map, const Rule& rule, Block<V> component, double t, const double* u,
                   Scratch<V>& scratch) {
  const Block<V> states = scratch(rule.points, rule.dim), values = scratch(rule.points, map.results());
  rule.expand(component, states);
  map(states.flat(), t, u, values.flat());
  return values;
}

/// Starts from `fits` of the target, and leaves those of the components that remain. Their weights lose what left the
/// finite numbers. Returns the sum of w (e^2 + e3), or infinity if no component is left.
double refine(Components& components, Table& fits, const Target& target, const Setting& setting);

}  // namespace driftwell::mixture
