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

void fehlberg(const Rate& rates, double span, double tolerance, Vector& z, Controller<double>& controller,
              Context context, double time) {
  const Index size = z.size();
  Team alone(1, context.team.monitor());
  Workspace work(round_up(size, kLanes));
  Buffer state(work.size);
  std::copy_n(z.data(), size, state.data());
  const auto attempt = [&](const Step& step) {
    const int order = runge_kutta_step<tableau_id("fehlberg")>(alone, rates, step.from, step.h, state.data(), work);
    context.pacer.tick(double(20 * size * size));
    const double largest = ConstVectorMap(work[0].data(), size).lpNorm<Eigen::Infinity>();
    const double excess = ConstVectorMap(work[1].data(), size).lpNorm<1>() / (tolerance * largest + 1e-300);
    if (step.is_shortest && !(excess <= 1)) {
      throw NumericalError(time,
                           "the filter's equation needs over a million Fehlberg steps a sample. Use the Ozaki "
                           "integrator, or a lower rate.");
    }
    return StepError<double>{excess, double(order)};
  };
  integrate(controller, 0, span, {.shortest = 1e-6}, attempt, [&](const Step&) { state.swap(work[0]); });
  z = ConstVectorMap(state.data(), size);
}

}  // namespace driftwell
