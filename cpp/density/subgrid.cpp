#include "density/subgrid.hpp"

#include "density/summary.hpp"

namespace driftwell::density {
namespace {

/// An L1 distance between densities is never more.
constexpr double kLargestError = 2;

/// The mass in each slice across an axis, and its spread.
struct Marginal {
  Marginal(const Grid& grid, const double* masses, int axis) : mass(marginal(grid, masses, axis)) {
    double mean = 0, square = 0;
    for (Index i = 0; i < std::ssize(mass); ++i) {
      mean += mass[i] * double(i);
      square += mass[i] * double(i * i);
      peak = std::max(peak, mass[i]);
    }
    variance = std::max(square - mean * mean, 0.0) + 1. / 12;
  }
  std::vector<double> mass;
  /// In cells.
  double peak = 0, variance;
};

}  // namespace

void Subgrid::inspect(const FokkerPlanckOperator& generator, const double* masses, double survival, const double* atoms,
                      double t, double age, double span, const double* inputs, Monitor& monitor, SubgridError& error) {
  const Grid& grid = plan_.grid;
  const int dim = grid.dim;
  const auto is_averaged = [&](std::size_t probe) { return int(probe) < dim && !plan_.probes[probe].changes(); };
  features_.resize(plan_.probes.size());
  for (std::size_t j = 0; j < features_.size(); ++j) {
    const CellProbe& probe = plan_.probes[j];
    // A rate has no size of its own. What it does over the whole run is what counts.
    const double least_size = j + 1 == features_.size() ? 1 / span : 0;
    if (looks_ > 0 && !(probe.changes() && looks_ % kLooksPerProbe == 0)) continue;
    features_[j] = is_averaged(j) ? generator.averaged[j] : probe.find(grid, params_, t, inputs, least_size, monitor);
  }
  ++looks_;
  if (std::ranges::all_of(features_, &std::vector<Feature>::empty)) return;

  std::array<double, 2 * kMostAxes> lost;
  wall_totals(grid, atoms, lost.data());
  const auto mass_at = [&](const Place& place) { return std::abs(masses[grid.index_of(place)]); };
  for (int k = 0; k < dim; ++k) {
    const Marginal across(grid, masses, k);
    std::vector<double> below(across.mass.size());
    double sum = lost[2 * k], found = 0;
    for (std::size_t i = 0; i < below.size(); ++i) {
      below[i] = sum + survival * across.mass[i] / 2;
      sum += survival * across.mass[i];
    }
    sum += lost[2 * k + 1];
    if (error.below[k].empty()) error.below[k] = below;

    // A missed force is a step in the potential, which shifts the balance between its two sides, and a delay for what
    // flows through it. One that points both ways is a barrier or a trap.
    for (const Feature& force : features_[k]) {
      const Index i = force.place[k];
      const double slice = double(grid.axes[k].cells) / double(grid.cells());
      const double share = (mass_at(force.place) + kNegligible * slice) / (across.mass[i] + kNegligible);
      const double passed = std::abs(below[i] - error.below[k][i]);
      const double split = std::max(2 * std::min(below[i], sum - below[i]), passed);
      const double d = generator.diffusion(k, k).at(force.place), rate = d + std::abs(force.centre) / 2 + kNegligible;
      // The differences take a step that has been averaged in, to second order in its height.
      const double height = std::abs(force.above - force.below) / rate;
      const double step = height * (is_averaged(k) ? std::min(height / kHighestStep, 1.0) : 1) + force.doubt / rate;
      const double barrier = std::expm1(std::min(std::min(force.above, force.below) / rate, 100.0));
      const double delayed = std::max(across.mass[i], across.peak * passed);
      const double effect = std::min(step, 100.0) * (d / rate * split + delayed) + barrier * delayed;
      found += share * std::min(effect, kLargestError * std::max(split, across.mass[i]));
    }
    // Time is spent in a cell in proportion to the mean of 1 / D.
    for (const Feature& noise : features_[dim + k]) {
      const double excess = std::abs(noise.mean_reciprocal * noise.centre - 1) + noise.doubt / noise.centre;
      if (noise.centre > 0) found += survival * mass_at(noise.place) * std::min(excess, 1 / across.peak);
    }
    // A missed rate acts for as long as the density takes to relax. A peak compounds unless mutation drains it.
    for (const Feature& growth : features_[2 * dim]) {
      const double d = generator.diffusion(k, k).at(growth.place) + kNegligible;
      const double time = std::min(age, across.variance / d), gain = growth.above + growth.doubt;
      const double foldings = std::min({growth.top * time, gain * gain / growth.top / d, 700.0});
      const double compounded = foldings > 0 ? std::expm1(foldings) / foldings : 1;
      const double change = gain * time * compounded - std::min(growth.below * time, 1.0);
      if (const double mass = mass_at(growth.place); mass > 0) found += survival * mass * std::abs(change) / dim;
    }
    error.by_axis[k] = std::max(error.by_axis[k], std::min(kLargestError, found));
    error.below[k] = std::move(below);
  }
}

}  // namespace driftwell::density
