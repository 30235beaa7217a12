#include "paths/absorption.hpp"

#include <numbers>

namespace driftwell {
namespace {

/// A Gamma(nu) draw from an exponential one. It inverts Alzer's (1997) bound (1 - exp(-beta t))^nu on the distribution,
/// whose lower tail is exact, and scales the rest so that the mean is exact too.
Expr gamma_draw(Expr nu, Expr exponential) {
  const Expr beta = apply(Op::exp, -apply(Op::gammaln, nu + 1.0) / nu), tail_mean = nu / (nu + 1.0);
  const Expr harmonic = apply(Op::polygamma, nu.graph->zero(), nu + 1.0) + std::numbers::egamma;
  const Expr tail = min(apply(Op::power, -apply(Op::expm1, -exponential), 1.0 / nu), nu.graph->constant(1 - kEpsilon));
  const Expr rest = -apply(Op::log1p, -tail) - tail;
  return (tail + (nu * beta - tail_mean) / (harmonic - tail_mean) * rest) / beta;
}

}  // namespace

Expr distance_after(const RootStep& step, Expr from) {
  const auto& [power, h, distance, variance, inward, across, hazard] = step;
  const Expr zero = h.graph->zero(), one = h.graph->constant(1), nu = 1.0 / (2.0 - power);
  // Powers are slow at zero and at NaN, which absorbed paths would bring.
  const auto raised = [&](Expr base, Expr exponent) {
    return exponent.constant() == 1.0
               ? base
               : where(zero < base, apply(Op::power, where(zero < base, base, one), exponent), zero);
  };
  const Expr level = (4.0 * nu * nu) * distance * (distance / variance);
  const Expr spent = nu.constant() == 1.0 ? hazard : h * gamma_draw(nu, hazard / h);
  const Expr left = level * raised(from / distance, 2.0 - power) - 2.0 * spent;
  const Expr radial = sqrt(max(left, zero)) + inward;
  return where(zero < left, distance * raised((radial * radial + across * across) / level, nu), zero);
}

}  // namespace driftwell
