#include "core/transition.hpp"

#include <utility>

#include "core/linalg.hpp"

namespace driftwell {

// A few steps of the power method on the magnitudes, whose Perron vector gives the best units.
double balanced_norm(ConstMatrixRef a) {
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

// phi1(X) = I + X / 2! + X^2 / 3! + ..., by Horner's rule in X^3 (Paterson and Stockmeyer, 1973).
void Transition::sum_mean_series(int terms) {
  const Index n = scaled_.rows();
  Matrix &square = term_, &cube = other_;
  square.resize(n, n);
  multiply(scaled_, scaled_, square);
  if (terms > 3) multiply(square, scaled_, cube);
  const int last = (terms - 1) / 3 * 3;
  for (int k = last; k >= 0; k -= 3) {
    const double first = 1.0 / (k + 2), second = first / (k + 3);
    if (k < last) multiply(integral, cube, work_);
    integral = first * scaled_ + second * square;
    if (k < last) integral += second / (k + 4) * work_;
    integral.diagonal().array() += 1;
  }
  change.resize(n, n);
  multiply(integral, scaled_, change);
}

void Transition::sum_cov_series(double accuracy) {
  // A chain of integrators needs two terms a link before its last variance is there at all.
  constexpr int kMostTerms = 64;
  term_ = cov;
  scaled_.transposeInPlace();
  for (int k = 2; k < kMostTerms; ++k) {
    multiply(term_, scaled_, work_);
    term_ = (work_ + work_.transpose()) * (1.0 / k);
    cov += term_;
    bool settled = true;
    for (Index j = 0; j < cov.cols() && settled; ++j) {
      for (Index i = 0; i <= j; ++i)
        settled &= term_(i, j) * term_(i, j) <= accuracy * accuracy * std::abs(cov(i, i) * cov(j, j));
    }
    if (settled) break;
  }
}

void Transition::solve(ConstMatrixRef a, ConstMatrixRef d, double h, Parts parts, double accuracy) {
  const Index n = a.rows();
  const bool with_mean = parts != cov_only, with_cov = d.size() > 0;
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
    // A chain of integrators needs its terms however small the norm.
    int terms = 1;
    for (double next = 1; (next > accuracy || terms < std::min<Index>(n, with_mean ? 8 : 4)) && size > 0;)
      next *= size / ++terms;
    sum_mean_series(terms);
    integral *= h;
  }
  if (with_cov) {
    cov = d * h;
    sum_cov_series(accuracy);
  }

  for (int k = 0; k < doublings; ++k) {
    if (with_cov) {
      multiply(change, cov, work_);
      term_ = (work_ + cov).transpose();
      multiply(change, term_, other_);
      other_ += term_;
      cov += 0.5 * (other_ + other_.transpose());
    }
    if (parts == with_integral) {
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
