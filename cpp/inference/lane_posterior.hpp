/// The log posterior of a LaneLikelihood's parameters, in coordinates in which it is about a standard normal.
#pragma once

#include "inference/likelihood.hpp"

namespace driftwell {

/// Coordinates w stand for the point `centre + root w` of an unbounded scale. `forward` takes a point to the
/// parameters, their log prior and the log Jacobian. `backward` takes a point and slopes in those results to the
/// gradient.
class LanePosterior {
 public:
  LanePosterior(const LaneLikelihood& likelihood, Stepping stepping, const Tape& forward, const Tape& backward,
                Vector centre, RowMatrix root, Index most_points);

  /// As a LogDensity.
  RowMatrix operator()(const RowMatrix& coordinates, Index threads, Monitor& monitor);

 private:
  const LaneLikelihood& likelihood_;
  const Stepping stepping_;
  const Vector centre_;
  const RowMatrix root_;
  Machine forward_, backward_;
};

}  // namespace driftwell
