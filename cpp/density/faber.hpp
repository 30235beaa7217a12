/// exp(h L) p as a series of Faber polynomials, which are Chebyshev's for an ellipse around the eigenvalues of L.
///
/// One step may be hundreds of stable ones long. It takes about one sweep for each radian of the fastest wave, and
/// diffusion adds only the square root of what it would cost a Runge-Kutta method.
#pragma once

#include "density/operator.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell::density {

class FaberSeries {
 public:
  FaberSeries(const Outline& outline, double h);

  /// Roughly.
  double sweeps() const;

  /// Leaves the result in work[0], and returns its L1 error. That is `goal` or less, or else infinite.
  double apply(Team& team, FokkerPlanckOperator& generator, Flux flux, const Buffer& start, double goal,
               Workspace& work) const;

 private:
  /// The ellipse is z = centre + outer w + inner / w for |w| = 1, and polynomial k is w^k + (inner / outer / w)^k.
  double outer() const { return (real_ + imaginary_) / 2; }
  double inner() const { return (real_ - imaginary_) / 2; }
  /// The recurrence that gives polynomial k from the two before, which are the state and `out`.
  Target recurrence(Index k, double* out) const;
  std::vector<double> coefficients() const;

  /// The ellipse's centre and half-axes, for h L.
  double centre_, real_, imaginary_, h_;
};

}  // namespace driftwell::density
