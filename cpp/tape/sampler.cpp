#include "tape/sampler.hpp"

#include <bit>
#include <optional>

#include "core/functions.hpp"
#include "core/random.hpp"

namespace driftwell {
namespace {

/// Inversion takes about as many rounds as the mean. The rejection methods need a mean of 10.
constexpr double kMostInverted = 24;

struct MoreUniforms {
  std::uint64_t state;
  explicit MoreUniforms(double seed) : state(std::bit_cast<std::uint64_t>(seed)) {}
  double operator()() { return to_uniform(split_mix(state)); }
};

/// In Loader's form (2000), which does not cancel at a large mean.
Batch log_poisson_mass(Batch k, Batch mean) {
  constexpr double kLeastForStirling = 16;
  const Batch large = xsimd::max(k, Batch(kLeastForStirling)), r = 1.0 / large, gap = large - mean,
              per_mean = 1.0 / mean;
  // The second term restores what rounding took from the ratio.
  const Batch share = gap * per_mean, ratio = 1.0 + share,
              log_ratio = normal_log(ratio) - ((ratio - 1.0) - share) * (mean * r);
  const Batch stirling = r * polynomial(r * r, std::array{1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680});
  const Batch found = gap - large * log_ratio - 0.5 * normal_log(2 * std::numbers::pi * large) - stirling;
  return guarded(
      found, k >= kLeastForStirling, [](double a, double b) { return a * std::log(b) - b - log_gamma(a + 1); }, k,
      mean);
}

/// The hat of Hoermann's transformed rejection (1993), in each lane.
struct Hat {
  Batch a, b, centre, squeeze, height, most;
};

/// All lanes try the squeeze at once, which settles most. `log_mass(k)` is on the scale that the height implies.
template <class LogMass>
Batch transformed_rejection(const Hat& hat, Batch u, Mask wanted, Batch found, LogMass log_mass) {
  Bits more = to_bits(u);
  for (; xsimd::any(wanted); u = to_uniform(split_mix(more))) {
    const Batch v = to_uniform(split_mix(more)), inside = 0.5 - xsimd::abs(u - 0.5), per_inside = 1.0 / inside;
    const Batch k = xsimd::floor((2.0 * hat.a * per_inside + hat.b) * (u - 0.5) + hat.centre);
    const Mask possible = wanted & (k >= 0.0) & (k <= hat.most);
    Mask accepted = possible & (inside >= 0.07) & (v <= hat.squeeze);
    if (const Mask open = possible & ~accepted; xsimd::any(open)) {
      const Batch level = normal_log(v * hat.height / (hat.a * per_inside * per_inside + hat.b));
      accepted = accepted | (open & (level <= log_mass(xsimd::select(open, k, xsimd::floor(hat.centre)))));
    }
    found = xsimd::select(accepted, k, found);
    wanted = wanted & ~accepted;
  }
  return found;
}

Batch large_poisson(Batch mean, Batch u, Mask wanted, Batch found) {
  mean = xsimd::select(wanted, mean, Batch(kMostInverted));
  const Batch b = 0.931 + 2.53 * xsimd::sqrt(mean);
  const Hat hat{0.02483 * b - 0.059,         b,        mean + 0.43, 0.9277 - 3.6224 / (b - 2.0),
                1.1239 + 1.1328 / (b - 3.4), kInfinity};
  return transformed_rejection(hat, u, wanted, found, [&](Batch k) { return log_poisson_mass(k, mean); });
}

Batch large_binomial(Batch n, Batch p, Batch u, Mask wanted, Batch found) {
  n = xsimd::select(wanted, n, Batch(4 * kMostInverted));
  p = xsimd::select(wanted, p, Batch(0.5));
  const Batch deviation = xsimd::sqrt(n * p * (1.0 - p)), b = 1.15 + 2.53 * deviation, per_b = 1.0 / b;
  const Hat hat{0.0248 * b + 0.01 * p - 0.0873,   b, n * p + 0.5, 0.92 - 4.2 * per_b,
                (2.83 + 5.1 * per_b) * deviation, n};
  // Up to a constant, the mass is that of two Poisson counts that add up to n.
  const auto log_mass = [&](Batch k) { return log_poisson_mass(k, n * p) + log_poisson_mass(n - k, n * (1.0 - p)); };
  std::optional<Batch> at_mode;
  return transformed_rejection(hat, u, wanted, found, [&](Batch k) {
    if (!at_mode) at_mode = log_mass(xsimd::floor((n + 1.0) * p));
    return log_mass(k) - *at_mode;
  });
}

/// Marsaglia and Tsang (2000).
double log_gamma_draw(double shape, double u) {
  if (!(shape >= 0 && shape < kInfinity)) return kNaN;
  MoreUniforms more(u);
  const double boost = shape < 1 ? std::log(u) / shape : 0;
  const double d = shape + (shape < 1) - 1.0 / 3, c = 1 / std::sqrt(9 * d);
  for (;;) {
    const double first = 2 * more() - 1, second = 2 * more() - 1, square = first * first + second * second;
    if (square >= 1) continue;
    const double z = first * std::sqrt(-2 * std::log(square) / square), w = c * z, v = more();
    if (w <= -1) continue;
    const double log_cube = 3 * std::log1p(w);
    if (v < 1 - 0.0331 * z * z * z * z || std::log(v) < 0.5 * z * z + d * (log_cube - std::expm1(log_cube)))
      return boost + std::log(d) + log_cube;
  }
}

/// Sums masses that follow mass(k) = mass(k - 1) (top / k - bottom), until they pass u.
Batch inverted(Batch mass, Batch top, Batch bottom, Batch u, Mask wanted) {
  // The masses' rounding must not lead a uniform next to 1 far out into the tail.
  constexpr double kNegligibleMass = 1e-18;
  Batch count(0.0), left = u - mass;
  double k = 1;
  for (Mask going = wanted & (left > 0.0); xsimd::any(going); ++k) {
    mass *= mul_add(top, Batch(1 / k), -bottom);
    going = going & (mass > kNegligibleMass);
    count = xsimd::select(going, Batch(k), count);
    left -= mass;
    going = going & (left > 0.0);
  }
  return count;
}

Batch poisson_draws(Batch mean, Batch u, Mask live) {
  const Mask valid = live & (mean >= 0.0) & (mean < kInfinity), small = valid & (mean < kMostInverted);
  const Batch found = inverted(normal_exp(xsimd::select(small, -mean, Batch(0.0))), mean, 0.0, u, small);
  const Mask large = valid & ~small;
  return xsimd::select(valid, xsimd::any(large) ? large_poisson(mean, u, large, found) : found, Batch(kNaN));
}

Batch binomial_draws(Batch n, Batch chance, Batch u, Mask live) {
  const Mask valid = live & (n >= 0.0) & (n < kInfinity) & (n == xsimd::floor(n)) & (chance >= 0.0) & (chance <= 1.0);
  const Batch p = xsimd::select(valid, xsimd::min(chance, 1.0 - chance), Batch(0.0)), q = 1.0 - p, per_q = 1.0 / q;
  const Mask small = valid & (n * p < kMostInverted);
  Batch found(0.0);
  if (xsimd::any(small)) {
    // The second term restores what rounding took from 1 - p.
    const Batch log_q = normal_log(q) - ((q - 1.0) + p) * per_q, odds = p * per_q;
    found = xsimd::min(
        inverted(normal_exp(xsimd::select(small, n * log_q, Batch(0.0))), odds * (n + 1.0), odds, u, small), n);
  }
  if (const Mask large = valid & ~small; xsimd::any(large)) found = large_binomial(n, p, u, large, found);
  return xsimd::select(valid, xsimd::select(chance > 0.5, n - found, found), Batch(kNaN));
}

}  // namespace

std::shared_ptr<const Sampler> Sampler::of(Law law) {
  static const std::array all{std::make_shared<const Sampler>(poisson), std::make_shared<const Sampler>(binomial),
                              std::make_shared<const Sampler>(log_gamma)};
  return all.at(law);
}

void Sampler::run(const double* in, double* out, Index width, Index live) const {
  std::fill(out + live, out + width, 0.0);
  for (Index i = 0; law == log_gamma && i < live; ++i) out[i] = log_gamma_draw(in[i], in[width + i]);
  for (Index i = 0; law != log_gamma && i < live; i += kLanes) {
    const auto row = [&](Index k) { return width == 1 ? Batch(in[k]) : load(in + k * width + i); };
    const Mask lanes = Mask::from_mask((std::uint64_t(1) << std::min(live - i, kLanes)) - 1);
    const Batch found =
        law == poisson ? poisson_draws(row(0), row(1), lanes) : binomial_draws(row(0), row(1), row(2), lanes);
    width == 1 ? store(out, found.first()) : store(out + i, found);
  }
}

}  // namespace driftwell
