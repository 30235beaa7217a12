/// Steps of the generalised filter's equation, in units in which the sampling interval is 1:
///   d mu / d tau = D mu - rate grad F(mu, y(tau)).
#pragma once

#include "filters/filter.hpp"
#include "stepping/integrate.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell {

/// Ozaki's step for this equation: solves  z' = A z + sum_k c_k tau^k / k!  from z = 0, over h <= 1.
///
/// A = D - rate H is very stiff, so scaling and squaring would take some 30 matrix products. But H is positive
/// semi-definite, which confines A's numerical range to a half strip, and there one fixed rational function with a
/// single pole matches the exponential to 1e-7. That takes one inverse and 40 products with a vector.
class StiffExponential {
 public:
  /// `forcing` has a column for each c_k. Adds the solution to `z`.
  void advance(const Matrix& a, const Matrix& forcing, double h, VectorRef z);

 private:
  Buffer inverse_, vectors_;
};

/// Solves z' = rates(tau, z) from 0 to `span` by adaptive Runge-Kutta-Fehlberg steps. The local error stays below
/// `tolerance` times the largest entry. If the equation is too stiff for that, the error names `time`.
void fehlberg(const Rate& rates, double span, double tolerance, Vector& z, Controller<double>& controller,
              Context context, double time);

}  // namespace driftwell
