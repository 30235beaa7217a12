#include "filters/generalised/descent.hpp"

#include <array>

namespace driftwell {
namespace {

constexpr int kPieces = 4, kTerms = 10;
constexpr double kPole = 4.75;

/// exp(z) = w sum_k L_k(pole) (1 - w)^k with w = 1 / (1 - z / pole), by the generating function of Laguerre's L.
constexpr auto kLaguerre = [] {
  std::array<double, kTerms> values{1, 1 - kPole};
  for (int k = 1; k + 1 < kTerms; ++k) values[k + 1] = ((2 * k + 1 - kPole) * values[k] - k * values[k - 1]) / (k + 1);
  return values;
}();

/// Gauss-Jordan on padded columns. The symmetric part of the leading block is positive definite and the rest is
/// triangular, so it needs no pivoting.
void invert(double* columns, Index size, Index stride) {
  for (Index k = 0; k < size; ++k) {
    double* const pivot = columns + k * stride;
    const double scale = 1 / pivot[k];
    pivot[k] = -1;
    for (Index i = 0; i < stride; i += kLanes) store(pivot + i, -scale * load(pivot + i));
    for (Index j = 0; j < size; ++j) {
      double* const column = columns + j * stride;
      const double entry = column[k];
      if (j == k || entry == 0) continue;
      for (Index i = 0; i < stride; i += kLanes)
        store(column + i, mul_add(Batch(entry), load(pivot + i), load(column + i)));
      column[k] = entry * scale;
    }
  }
}

void apply(const double* columns, Index size, Index stride, const double* x, double* y) {
  Index i = 0;
  const auto rows = [&]<int Count> {
    for (; i + Count * kLanes <= stride; i += Count * kLanes) {
      Batch sums[Count] = {};
      for (Index j = 0; j < size; ++j) {
#pragma GCC unroll 8
        for (int b = 0; b < Count; ++b)
          sums[b] = mul_add(Batch(x[j]), load(columns + j * stride + i + b * kLanes), sums[b]);
      }
#pragma GCC unroll 8
      for (int b = 0; b < Count; ++b) store(y + i + b * kLanes, sums[b]);
    }
  };
  rows.template operator()<6>();
  rows.template operator()<3>();
  rows.template operator()<1>();
}

}  // namespace

void StiffExponential::advance(const Matrix& a, const Matrix& forcing, double h, VectorRef z) {
  const Index n = a.rows(), size = n + forcing.cols(), stride = round_up(size, kLanes);
  const double shift = h / kPieces / kPole;
  inverse_.assign(size * stride, 0);
  vectors_.assign(3 * stride, 0);
  Eigen::Map<Matrix> w(inverse_.data(), stride, size);
  w.topLeftCorner(n, n) = -shift * a;
  w.topRightCorner(n, forcing.cols()) = -shift * forcing;
  for (Index k = 0; k < size; ++k) w(k, k) += 1;
  for (Index k = n + 1; k < size; ++k) w(k, k - 1) = -shift;
  invert(inverse_.data(), size, stride);

  double *const state = vectors_.data(), *const sum = state + stride, *const image = sum + stride;
  state[n] = 1;
  for (int piece = 0; piece < kPieces; ++piece) {
    for (Index i = 0; i < stride; i += kLanes) store(sum + i, kLaguerre.back() * load(state + i));
    for (int k = kTerms - 2; k >= 0; --k) {
      apply(inverse_.data(), size, stride, sum, image);
      for (Index i = 0; i < stride; i += kLanes) {
        store(sum + i, mul_add(Batch(kLaguerre[k]), load(state + i), load(sum + i) - load(image + i)));
      }
    }
    apply(inverse_.data(), size, stride, sum, state);
  }
  z += ConstVectorMap(state, n);
}

bool fehlberg(const std::function<void(double, const Vector&, Vector&)>& rates, double span, double tolerance,
              Vector& z, double& step, Pacer& pacer) {
  constexpr double nodes[] = {0, 1. / 4, 3. / 8, 12. / 13, 1, 1. / 2};
  constexpr double weights[][6] = {{},
                                   {1. / 4},
                                   {3. / 32, 9. / 32},
                                   {1932. / 2197, -7200. / 2197, 7296. / 2197},
                                   {439. / 216, -8, 3680. / 513, -845. / 4104},
                                   {-8. / 27, 2, -3544. / 2565, 1859. / 4104, -11. / 40},
                                   {16. / 135, 0, 6656. / 12825, 28561. / 56430, -9. / 50, 2. / 55},
                                   {1. / 360, 0, -128. / 4275, -2197. / 75240, 1. / 50, 2. / 55}};
  Vector slopes[6], trial;
  const auto combine = [&](int row, double h) {
    for (int k = 0; k < std::min(row, 6); ++k) trial += h * weights[row][k] * slopes[k];
  };
  for (double tau = 0; tau < span;) {
    if (step < 1e-6) return false;
    const double h = std::min(step, span - tau);
    for (int stage = 0; stage < 6; ++stage) {
      trial = z;
      combine(stage, h);
      rates(tau + nodes[stage] * h, trial, slopes[stage]);
    }
    trial.setZero();
    combine(7, h);
    const double error = trial.lpNorm<1>();
    trial = z;
    combine(6, h);
    const double excess = error / (tolerance * trial.lpNorm<Eigen::Infinity>() + 1e-300);
    if (excess <= 1) {
      z = trial;
      tau = h == span - tau ? span : tau + h;
    }
    if (h == step || !(excess <= 1))
      step = h * (excess >= 0 ? std::clamp(0.85 * std::pow(excess, -0.2), 0.1, 4.0) : 0.1);
    pacer.tick(double(20 * z.size() * z.size()));
  }
  return true;
}

}  // namespace driftwell
