#include "density/faber.hpp"

namespace driftwell::density {
namespace {

/// The ellipse reaches this far past zero, so that it can hold undamped waves. Rounding grows by its exponential.
constexpr double kOverhang = 9;
/// The series is at least this accurate on the whole ellipse, so that what the density lacks cannot grow in it.
constexpr double kStable = 1e-3;
/// Terms that grow by more than this show eigenvalues outside the ellipse.
constexpr double kMostGrowth = 1e4;

double sweeps_for(double real, double imaginary) { return imaginary + 7 * std::sqrt(real) + 4 * std::cbrt(imaginary); }

}  // namespace

FaberSeries::FaberSeries(const Outline& outline, double h) : centre_(0), real_(kInfinity), imaginary_(0), h_(h) {
  for (const double stretch : {1.0, 1.1, 1.25, 1.5, 2.0}) {
    const double real = stretch * (h * outline.decay / 2 + kOverhang), centre = kOverhang - real;
    double square = 0;
    for (const auto& [slant, limit] : outline.sides) {
      const double room = std::max(h * limit - centre * slant, 0.0);
      square = std::max(square, (room - real * slant) * (room + real * slant));
    }
    if (sweeps_for(real, std::sqrt(square)) < sweeps()) {
      centre_ = centre;
      real_ = real;
      imaginary_ = std::sqrt(square);
    }
  }
}

double FaberSeries::sweeps() const { return sweeps_for(real_, imaginary_); }

Target FaberSeries::recurrence(Index k, double* out) const {
  return {out, h_ / outer(), -centre_ / outer(), -inner() / outer() * (k == 1 ? 0 : k == 2 ? 2 : 1)};
}

// They are Bessel functions of rising order, so their recurrence is stable downwards (Miller's algorithm).
std::vector<double> FaberSeries::coefficients() const {
  const Index count = Index(2 * sweeps()) / 2 * 2 + 21;
  std::vector<double> c(count + 1);
  c[count - 1] = 1;
  for (Index k = count - 1; k > 0; --k) {
    c[k - 1] = (double(k) * c[k] + inner() * c[k + 1]) / outer();
    if (std::abs(c[k - 1]) < 1e100) continue;
    for (Index j = k - 1; j < count; ++j) c[j] = std::abs(c[j]) < 1e-100 ? 0 : 1e-100 * c[j];
  }
  c.pop_back();
  double at_zero = c[0], term = 1, older = 0;
  for (Index k = 1; k < count; ++k) {
    const Target turn = recurrence(k, nullptr);
    older = std::exchange(term, turn.of_state * term + turn.of_out * older);
    at_zero += c[k] * term;
  }
  for (double& value : c) value /= at_zero;
  return c;
}

double FaberSeries::apply(Team& team, FokkerPlanckOperator& generator, Flux flux, const Buffer& start, double goal,
                          Workspace& work) const {
  const std::vector<double> c = coefficients();
  std::vector<double> omitted(c.size());
  for (std::size_t k = c.size() - 1; k > 0; --k) omitted[k - 1] = omitted[k] + std::abs(c[k]);

  const Index size = generator.grid.size;
  double *const sum = work[0].data(), *const even = work[1].data(), *const odd = work[2].data();
  std::ranges::copy(start, even);
  std::ranges::copy(start, sum);
  std::ranges::fill(work[2], 0.0);
  scale(team, sum, size, c[0]);
  const double largest = kMostGrowth * l1_norm(team, even, size);
  double norm = 0;
  Pacer pacer(team.monitor());
  for (Index k = 2; k + 1 < std::ssize(c); k += 2) {
    generator.apply(team, even, flux, recurrence(k - 1, odd));
    Target second = recurrence(k, even);
    second.sum = sum;
    second.weight = c[k];
    second.state_weight = c[k - 1];
    generator.apply(team, odd, flux, second);
    pacer.tick(4 * double(size));
    if (omitted[k] > kStable || omitted[k] * norm > goal) continue;
    norm = l1_norm(team, even, size) + l1_norm(team, odd, size);
    if (!(norm <= largest)) break;
    if (omitted[k] * norm <= goal) return omitted[k] * norm;
  }
  return kInfinity;
}

}  // namespace driftwell::density
