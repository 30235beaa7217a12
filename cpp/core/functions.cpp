#include "core/functions.hpp"

#include <math.h>

namespace driftwell {

Batch repair(Batch fast, Mask valid, double (*exact)(double, double), Batch a, Batch b) {
  double result[kLanes], first[kLanes], second[kLanes];
  store(result, fast);
  store(first, a);
  store(second, b);
  const auto kept = valid.mask();
  for (Index i = 0, last = -1; i < kLanes; ++i) {
    if (kept >> i & 1) continue;
    // One number is evaluated as a batch of copies.
    const bool repeated = last >= 0 && first[i] != 0 && first[i] == first[last] && second[i] == second[last];
    result[i] = repeated ? result[last] : exact(first[i], second[i]);
    last = i;
  }
  return load(result);
}

double log_gamma(double x) {
#if defined(__GLIBC__)
  int sign;  // std::lgamma writes this to a global, which threads would race for.
  return ::lgamma_r(x, &sign);
#else
  return std::lgamma(x);
#endif
}

double polygamma(double order, double x) {
  if (x < -1e6 || (x <= 0 && x == std::floor(x))) return kNaN;
  // Step up to where the asymptotic series is good to rounding, then sum the Hurwitz zeta function's.
  constexpr double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510};
  const auto inverse_power = [&](double base) { return order == 0 ? 1 / base : std::pow(base, -order - 1); };
  double total = 0;
  for (; x < 12 + 2 * order; x += 1) total += inverse_power(x);
  const double power = inverse_power(x);
  total += power / 2 + (order == 0 ? -std::log(x) : std::pow(x, -order) / order);
  double term = power * (order + 1) / (2 * x), k = 2;
  for (const double number : bernoulli) {
    total += number * term;
    term *= (order + k) * (order + k + 1) / ((k + 1) * (k + 2) * x * x);
    k += 2;
  }
  return (std::fmod(order, 2) == 0 ? -1 : 1) * std::tgamma(order + 1) * total;
}

}  // namespace driftwell
