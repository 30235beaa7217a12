#include "density/summary.hpp"

#include <numeric>

namespace driftwell::density {

void moments(const Grid& grid, const double* masses, const double* atoms, double* mean, double* cov) {
  // In cells. The second pass is about the first one's mean, so that a narrow density keeps its variance.
  using Point = std::array<double, kMostAxes>;
  const int dim = grid.dim, last = grid.last;
  static constexpr double kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7};
  Point centre{};
  std::array<Point, kMostAxes> second;
  double sum = 0;
  for (int pass = 0; pass < 2; ++pass) {
    Point first{};
    second = {};
    sum = 0;
    // Adds a row, given its moments along the last axis.
    const auto add = [&](const Point& at, double m0, double m1, double m2) {
      sum += m0;
      first[last] += m1;
      second[last][last] += m2;
      for (int k = 0; k < last; ++k) {
        first[k] += m0 * at[k];
        second[last][k] += m1 * at[k];
        for (int m = 0; m <= k; ++m) second[k][m] += m0 * at[k] * at[m];
      }
    };
    const auto offset = [&](const Place& place) {
      Point at{};
      for (int k = 0; k < dim; ++k) at[k] = double(place[k]) - centre[k];
      return at;
    };
    for (Index row = 0; row < grid.rows; ++row) {
      Batch m0 = 0.0, m1 = 0.0, m2 = 0.0;
      for (Index i = 0; i < grid.pitch; i += kLanes) {
        const Batch p = load(masses + row * grid.pitch + i), x = load(kCounting) + (double(i) - centre[last]);
        m0 += p;
        m1 += p * x;
        m2 += p * x * x;
      }
      add(offset(grid.place_of(row)), xsimd::reduce_add(m0), xsimd::reduce_add(m1), xsimd::reduce_add(m2));
    }
    if (atoms && grid.absorbs()) {
      grid.for_atoms([&](Index i, int axis, int side, const Place& place) {
        Point at = offset(place);
        at[axis] += side - 0.5;
        const double p = atoms[i - grid.span];
        add(at, p, p * at[last], p * at[last] * at[last]);
      });
    }
    for (int k = 0; k < dim; ++k) centre[k] += first[k] / sum;
  }
  for (int k = 0; k < dim; ++k) {
    const Axis& axis = grid.axes[k];
    mean[k] = axis.lower + (centre[k] + 0.5) * axis.spacing();
    for (int m = 0; m <= k; ++m)
      cov[k * dim + m] = cov[m * dim + k] = second[k][m] / sum * axis.spacing() * grid.axes[m].spacing();
  }
}

void edge_masses(const Grid& grid, const double* masses, double* out) {
  std::fill_n(out, 2 * grid.dim, 0.0);
  for (Index row = 0; row < grid.rows; ++row) {
    const Place place = grid.place_of(row);
    const double* p = masses + row * grid.pitch;
    for (const int side : {0, 1}) {
      out[2 * grid.last + side] += p[side * (grid.columns - 1)];
      for (int k = 0; k < grid.last; ++k) {
        if (place[k] == side * (grid.axes[k].cells - 1)) out[2 * k + side] += std::accumulate(p, p + grid.columns, 0.0);
      }
    }
  }
}

void wall_totals(const Grid& grid, const double* atoms, double* out) {
  for (int k = 0; k < 2 * grid.dim; ++k) {
    const Axis& axis = grid.axes[k / 2];
    out[k] = 0;
    if (!axis.absorbs(k % 2)) continue;
    const double* first = atoms + (axis.atoms[k % 2] - grid.span);
    out[k] = std::max(0.0, std::accumulate(first, first + grid.atom_count(k / 2), 0.0));
  }
}

}  // namespace driftwell::density
