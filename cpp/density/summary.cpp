#include "density/summary.hpp"

#include <complex>
#include <numbers>
#include <numeric>

namespace driftwell::density {

namespace {

/// In cells, with the first centre at 0. A density that favours no direction gets the middle of the axis.
double circular_mean(const Grid& grid, const double* masses, const double* atoms, int axis) {
  std::vector<double> along = marginal(grid, masses, axis);
  if (atoms) grid.for_atoms([&](Index i, int, int, const Place& place) { along[place[axis]] += atoms[i - grid.span]; });
  const double n = double(along.size()), turn = 2 * std::numbers::pi / n, middle = (n - 1) / 2;
  std::complex<double> sum = 0;
  for (std::size_t i = 0; i < along.size(); ++i) sum += along[i] * std::polar(1.0, turn * (double(i) - middle));
  const bool is_even = std::abs(sum) < 1e-12 * std::accumulate(along.begin(), along.end(), 0.0);
  return is_even ? middle : middle + std::arg(sum) / turn;
}

}  // namespace

std::vector<double> marginal(const Grid& grid, const double* masses, int axis) {
  std::vector<double> sums(grid.axes[axis].cells);
  for (Index row = 0; row < grid.rows; ++row) {
    const auto sizes = ConstVectorMap(masses + row * grid.pitch, grid.columns).cwiseAbs();
    if (axis == grid.last) {
      VectorMap(sums.data(), grid.columns) += sizes;
    } else {
      sums[grid.place_of(row)[axis]] += sizes.sum();
    }
  }
  return sums;
}

void moments(const Grid& grid, const double* masses, const double* atoms, double* mean, double* cov) {
  // In cells. The second pass is about the first one's mean, so that a narrow density keeps its variance.
  using Point = std::array<double, kMostAxes>;
  const int dim = grid.dim, last = grid.last;
  static constexpr double kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7};
  Point centre{}, periods{};
  for (int k = 0; k < dim; ++k) {
    if (!grid.axes[k].is_periodic()) continue;
    periods[k] = double(grid.axes[k].cells);
    centre[k] = circular_mean(grid, masses, atoms, k);
  }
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
      for (int k = 0; k < dim; ++k) at[k] = wrapped(double(place[k]) - centre[k], periods[k]);
      return at;
    };
    for (Index row = 0; row < grid.rows; ++row) {
      Batch m0 = 0.0, m1 = 0.0, m2 = 0.0;
      for (Index i = 0; i < grid.pitch; i += kLanes) {
        const Batch p = load(masses + row * grid.pitch + i);
        const Batch x = wrapped(load(kCounting) + (double(i) - centre[last]), periods[last]);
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
    for (int k = 0; k < dim; ++k) centre[k] += periods[k] ? 0 : first[k] / sum;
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
