#include "density/resolution.hpp"

#include "density/lines.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {

Resolution resolution(Team& team, const FokkerPlanckOperator& generator, const double* masses, int k) {
  const Grid& grid = generator.grid;
  const Axis& axis = grid.axes[k];
  enum { second, eighth, by_drift, by_diffusion, top_second, top_eighth, top_lasting, kMeasures };
  constexpr Index kRowsAtOnce = 16, kMargin = 8;
  const Index pitch = grid.pitch;
  std::vector<std::array<double, kMeasures>> parts(ceil_div(grid.rows, kRowsAtOnce));

  team.for_ranges(std::ssize(parts), [&](Index begin, Index end, Index) {
    Buffer line(pitch + 2 * kMargin);
    for (Index part = begin; part < end; ++part) {
      std::array<Batch, kMeasures> m;
      m.fill(0.0);
      for (Index row = part * kRowsAtOnce; row < std::min(grid.rows, (part + 1) * kRowsAtOnce); ++row) {
        const Place place = grid.place_of(row);
        const double *p = masses + row * pitch, *a = generator.drift(k).row(place),
                     *d = generator.diffusion(k, k).row(place);
        // Beyond a wall the density is reflected through its last value, so a mere slope there is not rough.
        std::array<const double*, 2 * kReach + 1> near;
        std::array<double, 2 * kReach + 1> mirrored{};
        const auto image = [&](Index i) {
          return axis.is_periodic() ? axis.inside(i) : axis.inside(2 * axis.inside(i) - i);
        };
        const auto is_image = [&](Index i) { return !axis.is_periodic() && axis.inside(i) != i; };
        const double* edge = p;
        if (k == grid.last) {
          double* copy = line.data() + kMargin;
          std::copy_n(p, pitch, copy);
          for (Index j = 1; j <= kReach; ++j) {
            for (const Index i : {-j, axis.cells - 1 + j})
              copy[i] = is_image(i) ? 2 * p[axis.inside(i)] - p[image(i)] : p[image(i)];
          }
          for (int j = 0; j <= 2 * kReach; ++j) near[j] = copy + j - kReach;
        } else {
          for (int j = 0; j <= 2 * kReach; ++j) {
            const Index i = place[k] + j - kReach;
            near[j] = p + (image(i) - place[k]) * axis.stride * pitch;
            mirrored[j] = is_image(i);
            if (is_image(i)) edge = p + (axis.inside(i) - place[k]) * axis.stride * pitch;
          }
        }
        const bool plain = mirrored.front() == 0 && mirrored.back() == 0;
        for (Index i = 0; i < pitch; i += kLanes) {
          const auto at = [&](int j) {
            return plain || mirrored[j] == 0 ? load(near[j] + i) : 2.0 * load(edge + i) - load(near[j] + i);
          };
          const auto pair = [&](int j) { return at(kReach + j) + at(kReach - j); };
          const Batch live = grid.live(i), centre = at(kReach), one = pair(1);
          const Batch low = xsimd::abs(one - 2.0 * centre) * live * 0.25;
          const Batch high =
              xsimd::abs(70.0 * centre - 56.0 * one + 28.0 * pair(2) - 8.0 * pair(3) + pair(4)) * live * (1. / 256);
          const Batch speed = xsimd::abs(load(a + i)), spread = load(d + i);
          m[second] += low;
          m[eighth] += high;
          m[by_drift] += high * speed;
          m[by_diffusion] += high * spread;
          m[top_second] = xsimd::max(m[top_second], low);
          m[top_eighth] = xsimd::max(m[top_eighth], high);
          m[top_lasting] = xsimd::max(m[top_lasting], xsimd::select(speed > 2.0 * spread, high, Batch(0.0)));
        }
      }
      for (int j = 0; j < kMeasures; ++j)
        parts[part][j] = j < top_second ? xsimd::reduce_add(m[j]) : xsimd::reduce_max(m[j]);
    }
  });
  std::array<double, kMeasures> m{};
  for (const auto& part : parts) {
    for (int j = 0; j < kMeasures; ++j) m[j] = j < top_second ? m[j] + part[j] : std::max(m[j], part[j]);
  }
  if (m[eighth] < 1e-12) return {};

  // A wave of `angle` radians a cell has this ratio of differences. The constants are the stencils' leading errors.
  const double angle = 2 * std::asin(std::min(1.0, std::pow(m[eighth] / m[second], 1. / 6)));
  return {m[top_eighth] / m[top_second], m[top_lasting] / m[top_second], m[eighth],
          256 * angle * (m[by_drift] / 630 + m[by_diffusion] * angle / 3150),
          m[by_diffusion] / m[eighth] * angle * angle};
}

void repair(Team& team, const Grid& grid, double* masses) {
  const auto deficit = [&] {
    return sum_of(team, grid.span, [=](Index i) { return xsimd::max(-load(masses + i), Batch(0.0)); });
  };
  if (deficit() == 0) return;
  for (int k = 0; k < grid.dim; ++k) {
    team.for_ranges(Lines::count(grid, k), [&](Index begin, Index end, Index) {
      const Index n = grid.axes[k].cells;
      Buffer line(n * kLanes);
      for (Index bundle = begin; bundle < end; ++bundle) {
        const Lines lines(grid, k, bundle);
        lines.read(masses, line.data());
        const auto at = [&](Index i) { return &line[grid.axes[k].inside(i) * kLanes]; };
        const auto borrow = [](double* debtor, double* lender, Mask lends) {
          const Batch zero = 0.0, loan = xsimd::min(xsimd::max(-load(debtor), zero), xsimd::max(load(lender), zero));
          store(debtor, load(debtor) + xsimd::select(lends, loan, zero));
          store(lender, load(lender) - xsimd::select(lends, loan, zero));
        };
        for (Index i = 0; i < n; ++i) {
          if (!xsimd::any(load(at(i)) < 0.0)) continue;
          // The poorer neighbour lends first: it is the next ripple outwards.
          borrow(at(i), at(i + 1), load(at(i + 1)) < load(at(i - 1)));
          borrow(at(i), at(i - 1), Mask(true));
          borrow(at(i), at(i + 1), Mask(true));
        }
        lines.write(line.data(), masses);
      }
    });
  }
  const double sum = total(team, masses, grid.span), owed = deficit(), factor = sum > 0 ? sum / (sum + owed) : 1;
  for_batches(team, grid.span, [=](Index i) { store(masses + i, factor * xsimd::max(load(masses + i), Batch(0.0))); });
}

}  // namespace driftwell::density
