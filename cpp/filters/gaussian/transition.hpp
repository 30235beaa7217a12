#pragma once

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

/// The solution of dx = (A x + b) dt + D^(1/2) dW over a time h:  x + change x + integral b + N(0, cov).
struct Transition {
  /// exp(A h) - I, which keeps the digits of a short step.
  Matrix change;
  Matrix integral, cov;

  /// By Taylor series over h / 2^k, then doubling. Van Loan's block exponential would overflow on a stiff A, whose
  /// negative it also exponentiates. `accuracy` is relative, entry by entry, so units do not matter.
  /// Without `with_mean`, only `cov` is set.
  void solve(ConstMatrixRef a, ConstMatrixRef d, double h, double accuracy, bool with_mean);

 private:
  Matrix scaled_, term_, work_, other_;
};

}  // namespace driftwell
