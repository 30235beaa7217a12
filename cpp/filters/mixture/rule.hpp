/// Bent Gaussians, and the sparse Gauss-Hermite rule that fits them.
///
/// A component is x = m + L z + B:(z z' - I) for a standard normal z, of which only the first `bent` entries enter the
/// bend B. It is held as its coefficients in orthonormal Hermite polynomials h1 to h4 of z, one a row, with a column a
/// state. So the first row is the mean, and the others are a root of the covariance.
///
/// The points are the centre, the other 5-point Gauss-Hermite nodes on each bent axis, (+-sqrt 3, +-sqrt 3) in each
/// bent plane, and +-sqrt 3 on each other axis. Three points an axis could not see an odd nonlinearity. A fit
/// interpolates there, by as many polynomials:
///
///   1;  h1(i);  h2(i), h1(i) h1(j);  h3(i), h1(i) h2(j), h2(i) h1(j);  h4(i), h2(i) h2(j);  h2 of the other axes
#pragma once

#include "filters/mixture/lanes.hpp"

namespace driftwell::mixture {

struct Rule {
  Rule(Index dim, Index bent);

  Index dim, bent;
  std::vector<std::pair<Index, Index>> planes;
  /// The first row of each kind, and the end. A component has the rows before `cubic`.
  Index quadratic, cubic, quartic, straight, points;
  Index bends() const { return cubic - quadratic; }

  /// A component's states at the points.
  template <class V>
  void expand(Block<V> component, Block<V> states) const;
  /// Its states at any values of z, one a row.
  template <class V>
  void evaluate(Block<V> component, Block<V> z, Block<V> states) const;
  /// The coefficients of values at the points.
  template <class V>
  void fit(Block<V> values, Block<V> coefficients) const;

  /// From one column's quadratic rows to its symmetric B, and back from the symmetric part of any B.
  template <class V>
  void unpack(const V* rows, Block<V> bend) const;
  template <class V>
  void pack(Block<V> bend, V* rows) const;

  /// Folds the terms above degree 2 and any noise into a new z, keeping the mean and the covariance exactly, and third
  /// moments to first order. `terms` has a component's rows and then those, and is spoilt. `slopes`, unless it is
  /// empty, has the derivative of the noise's covariance along each bent axis, side by side. `link`, likewise, gets the
  /// covariance of the new z (rows, after one of zeros) with the old.
  template <class V>
  void settle(Block<V> terms, Block<V> slopes, Block<V> component, Block<V> link) const;
};

}  // namespace driftwell::mixture
