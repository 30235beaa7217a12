/// Where the operator's eigenvalues lie, judged cell by cell with the coefficients frozen.
#include "density/operator.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {
namespace {

/// The largest symbols of the first difference (which is less where it tapers) and of the second, and what a mixed
/// difference adds to the latter.
constexpr double kWave[] = {1.0, 1.0, 1.373, 1.586, 1.731}, kDecay = 6.502, kMixedDecay = 2.4;

/// How fast a unit drift turns a wave, and how fast a unit diffusion damps it.
struct Symbol {
  double turning, damping;
};

Symbol symbol_of(double angle) {
  Symbol symbol{};
  for (int j = 0; j < kReach; ++j) {
    symbol.turning += 4 * std::sin(angle / 2) * kFaceValue[kReach][j] * std::cos((j + 0.5) * angle);
    symbol.damping += 4 * std::sin(angle / 2) * kFaceSlope[kReach][j] * std::sin((j + 0.5) * angle);
  }
  return symbol;
}

}  // namespace

double FokkerPlanckOperator::stable_step(Region region) {
  for (const auto& [known, step] : stable_steps_) {
    if (known == region) return step;
  }
  const auto wave = [&](int k, Index i) {
    return kWave[region.tapers ? cell_reach(grid.axes[k], i) : kReach] / region.imaginary;
  };
  const double decay = kDecay / region.real, mixed = kMixedDecay / region.real;
  Buffer real(grid.pitch), imaginary(grid.pitch), waves(grid.pitch);
  for (Index i = 0; i < grid.columns; ++i) waves[i] = wave(grid.last, i);
  Batch worst = 0.0;
  for (Index row = 0; row < grid.rows; ++row) {
    const Place place = grid.place_of(row);
    const auto add = [&](Buffer& sums, const Field& field, double weight) {
      const double* values = field.row(place);
      for (Index i = 0; i < grid.pitch && !field.is_zero(); i += kLanes)
        store(&sums[i], mul_add(weight, xsimd::abs(load(values + i)), load(&sums[i])));
    };
    const double* along = drift(grid.last).row(place);
    for (Index i = 0; i < grid.pitch; i += kLanes) store(&imaginary[i], load(&waves[i]) * xsimd::abs(load(along + i)));
    for (int k = 0; k < grid.dim; ++k) {
      if (k < grid.last) add(imaginary, drift(k), wave(k, place[k]));
      // A cell this near a wall may have a damper.
      const auto reaches = [&](Index i) { return cell_reach(grid.axes[k], i, kReach + 1) <= kReach; };
      const double *a = drift(k).row(place), *d = diffusion(k, k).row(place);
      const bool damped = !dampers_.empty() && !grid.axes[k].is_periodic() && (k == grid.last || reaches(place[k]));
      for (Index i = 0; i < grid.columns && damped; ++i) {
        if (k == grid.last && !reaches(i)) i = grid.columns - kReach - 1;
        real[i] += 4 / region.real * wall_damping(a[i], d[i]);
      }
      for (int m = 0; m <= k; ++m) add(real, diffusion(k, m), m == k ? decay : mixed);
    }
    for (Index i = 0; i < grid.pitch; i += kLanes) {
      const Batch x = load(&real[i]), y = load(&imaginary[i]);
      worst = xsimd::max(worst, x * x + y * y);
      store(&real[i], Batch(0.0));
    }
  }
  return stable_steps_.emplace_back(region, 1 / std::sqrt(xsimd::reduce_max(worst))).second;
}

const Outline& FokkerPlanckOperator::outline() {
  if (outline_) return *outline_;
  const double decay = 1 / stable_step({1, kInfinity}), speed = 1 / stable_step({kInfinity, 1});
  Outline& outline = outline_.emplace(Outline{decay, {}});
  if (speed == 0) return outline;

  // Sides that face right rest on long waves, and those that face left on short ones.
  constexpr std::array kSlants{2.5, 1.0, 0.4, 0.0, -0.5, -1.5};
  static const std::array<Symbol, 4> kLong{symbol_of(0.6), symbol_of(1.2), symbol_of(1.7), symbol_of(2.03)},
      kShort{symbol_of(2.03), symbol_of(2.4), symbol_of(2.75), symbol_of(std::numbers::pi)};
  const double aspect = speed / (decay / 2 + speed / 20);
  std::array<Batch, kSlants.size()> limits;
  limits.fill(0.0);
  Buffer tapers(grid.pitch);
  const auto taper = [&](int k, Index i) { return kWave[cell_reach(grid.axes[k], i)] / kWave[kReach]; };
  for (Index i = 0; i < grid.columns; ++i) tapers[i] = taper(grid.last, i);
  Buffer sums(kSlants.size() * grid.pitch), mixed(grid.pitch);
  for (Index row = 0; row < grid.rows; ++row) {
    const Place place = grid.place_of(row);
    for (int k = 0; k < grid.dim; ++k) {
      std::ranges::fill(mixed, 0.0);
      for (int m = 0; m < grid.dim; ++m) {
        if (m == k || diffusion(k, m).is_zero()) continue;
        const double* values = diffusion(k, m).row(place);
        for (Index i = 0; i < grid.pitch; ++i) mixed[i] += std::abs(values[i]);
      }
      const double *a = drift(k).row(place), *d = diffusion(k, k).row(place), across = taper(k, place[k]);
      for (Index i = 0; i < grid.pitch; i += kLanes) {
        const Batch wave = xsimd::abs(load(a + i)) * (k == grid.last ? load(&tapers[i]) : Batch(across));
        const Batch least = xsimd::max(load(d + i) - load(&mixed[i]), Batch(0.0));
        const Batch most = load(d + i) + kMixedDecay / kDecay / 2 * load(&mixed[i]);
#pragma GCC unroll 8
        for (std::size_t side = 0; side < kSlants.size(); ++side) {
          const Batch spread = kSlants[side] * aspect * (kSlants[side] > 0 ? least : most);
          Batch reach = 0.0;
#pragma GCC unroll 4
          for (const Symbol& symbol : kSlants[side] > 0 ? kLong : kShort)
            reach = xsimd::max(reach, xsimd::fms(wave, Batch(symbol.turning), spread * symbol.damping));
          double* const sum = &sums[side * grid.pitch + i];
          store(sum, k == 0 ? reach : reach + load(sum));
          if (k == grid.last) limits[side] = xsimd::max(limits[side], load(sum));
        }
      }
    }
  }
  for (std::size_t side = 0; side < kSlants.size(); ++side)
    outline.sides.push_back({kSlants[side] * aspect, xsimd::reduce_max(limits[side])});
  return outline;
}

}  // namespace driftwell::density
