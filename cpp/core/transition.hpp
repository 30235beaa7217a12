/// The matrix exponential, and its integrals.
#pragma once

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// The solution of dx = (A x + b) dt + D^(1/2) dW over a time h:  x + change x + integral b + N(0, cov).
///
/// It takes Taylor series over h / 2^k, then doubles them. Van Loan's block exponential would overflow on a stiff A,
/// whose negative it also exponentiates. The number of doublings comes from a balanced norm, and `accuracy` is relative
/// entry by entry, so the units of the states do not matter.
struct Transition {
  /// exp(A h) - I, which keeps the digits of a short step, and of slow modes beside fast ones.
  Matrix change;
  Matrix integral, cov;

  /// What is needed, beside `cov`, which is set if `d` is not empty.
  enum Parts { cov_only, with_change, with_integral };

  void solve(ConstMatrixRef a, ConstMatrixRef d, double h, Parts parts, double accuracy = kEpsilon);

 private:
  void sum_mean_series(int terms);
  void sum_cov_series(double accuracy);

  Matrix scaled_, term_, work_, other_;
};

/// A norm of `a` in nearly the units that make it least. It is not refined below 1/2.
double balanced_norm(ConstMatrixRef a);

}  // namespace driftwell
