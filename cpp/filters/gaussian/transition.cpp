#include "filters/gaussian/transition.hpp"

#include "core/linalg.hpp"

namespace driftwell {
namespace {

/// A norm of `a` in nearly the units that make it least, from a few steps of the power method on its magnitudes.
double balanced_norm(const Matrix& a) {
  Vector weights = Vector::Ones(a.rows()), image(a.rows());
  double bound = kInfinity;
  for (int iteration = 0; iteration < 12 && bound > 0.5; ++iteration) {
    image.setZero();
    for (Index k = 0; k < a.cols(); ++k) image += weights[k] * a.col(k).cwiseAbs();
    const double previous = std::exchange(bound, image.cwiseQuotient(weights).maxCoeff());
    if (bound > 0.8 * previous && iteration > 3) break;
    weights = (0.25 * weights + image) / image.maxCoeff();
  }
  return bound;
}

}  // namespace

void Transition::solve(ConstMatrixRef a, ConstMatrixRef d, double h, double accuracy, bool with_mean) {
  const Index n = a.rows();
  scaled_ = a * h;
  const double norm = balanced_norm(scaled_);
  // A longer series loses a digit or two, but is cheaper than doubling.
  const double most = with_mean || accuracy < 1e-8 ? 0.5 : 2;
  const int doublings = std::isfinite(norm) && norm > most ? std::ilogb(norm) + 2 : 0;
  const double shrink = std::ldexp(1.0, -doublings), size = std::min(norm * shrink, 0.5);
  scaled_ *= shrink;
  h *= shrink;
  work_.resize(n, n);
  other_.resize(n, n);

  if (with_mean || doublings > 0) {
    // phi1(A h) = I + A h / 2! + ..., by Horner's rule. A chain of integrators needs its terms however small the norm.
    int terms = 1;
    for (double next = 1; (next > accuracy || terms < std::min<Index>(n, with_mean ? 8 : 4)) && size > 0;)
      next *= size / ++terms;
    integral.setIdentity(n, n);
    for (int k = terms; k > 1; --k) {
      multiply(integral, scaled_, work_);
      integral = work_ * (1.0 / k);
      integral.diagonal().array() += 1;
    }
    change.resize(n, n);
    multiply(integral, scaled_, change);
    integral *= h;
  }

  cov = term_ = d * h;
  scaled_.transposeInPlace();
  for (int k = 2; k < 40; ++k) {
    multiply(term_, scaled_, work_);
    term_ = (work_ + work_.transpose()) * (1.0 / k);
    cov += term_;
    bool settled = true;
    for (Index j = 0; j < n && settled; ++j) {
      for (Index i = 0; i <= j; ++i)
        settled &= term_(i, j) * term_(i, j) <= accuracy * accuracy * std::abs(cov(i, i) * cov(j, j));
    }
    if (settled) break;
  }

  for (int k = 0; k < doublings; ++k) {
    multiply(change, cov, work_);
    term_ = (work_ + cov).transpose();
    multiply(change, term_, other_);
    other_ += term_;
    cov += 0.5 * (other_ + other_.transpose());
    if (with_mean) {
      multiply(change, integral, work_);
      integral = 2 * integral + work_;
    }
    if (with_mean || k + 1 < doublings) {
      multiply(change, change, work_);
      change = 2 * change + work_;
    }
  }
}

}  // namespace driftwell
