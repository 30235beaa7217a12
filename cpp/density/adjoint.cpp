/// The exact transpose of the central sweep. It turns the values of a function in the cells and at the atoms into the
/// rate at which its expectation changes.
///
/// Tapered stencils are not their own transposes, so each cell's weights are tabulated once for each axis.
#include <algorithm>

#include "density/operator.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {
namespace {

constexpr int kBand = 2 * kReach + 1;
/// What a unit of a cell's g gains through every face that reads it, the same for q, and the transposed cell slope.
enum Band { by_current, by_spread, by_slope, kBands };

/// One row of `length` for each band and each neighbour.
Buffer transposed_weights(const Axis& axis, Index length) {
  Buffer weights(kBands * kBand * length);
  const auto add = [&](Band band, Index cell, Index neighbour, double weight) {
    if (!axis.is_periodic()) {
      cell = axis.inside(cell);
      neighbour = axis.inside(neighbour);
    }
    weights[(band * kBand + kReach + neighbour - cell) * length + axis.inside(cell)] += weight;
  };
  for (Index i = 0; i < axis.cells; ++i) {
    for (int j = 0; j < kReach; ++j) {
      for (const int side : {-1, 1}) {
        const Index face = side > 0 ? i + 1 + j : i - j;
        const int order = face_reach(axis, face);
        for (const int sign : {-1, 1}) {
          add(by_current, i, face - (sign < 0), sign * kFaceValue[order][j]);
          add(by_spread, i, face - (sign < 0), sign * side * kFaceSlope[order][j]);
        }
        add(by_slope, i + side * (j + 1), i, side * kCellSlope[cell_reach(axis, i)][j]);
      }
    }
  }
  return weights;
}

/// Calls `use(row's place)(column, index, sums)` for each batch, with the sums over its neighbours along axis k under
/// `count` bands from `first`.
template <Band first, int count, class Use>
void convolve(Team& team, const Grid& grid, int k, const Buffer& bands, const double* values, Use use) {
  const Axis& axis = grid.axes[k];
  const Index pitch = grid.pitch, length = std::ssize(bands) / (kBands * kBand);
  const double* const weights = bands.data() + first * kBand * length;
  team.for_ranges(grid.rows, [&](Index begin, Index end, Index) {
    std::vector<double> line(k == grid.last ? pitch + 2 * kReach : 0);
    for (Index row = begin; row < end; ++row) {
      const Place place = grid.place_of(row);
      const double* const cells = values + row * pitch;
      const auto run = [&, use_row = use(place)](auto neighbour, auto weight) {
        for (Index i = 0; i < pitch; i += kLanes) {
          std::array<Batch, count> sums;
#pragma GCC unroll 9
          for (int j = 0; j < kBand; ++j) {
            const Batch value = load(neighbour[j] + i);
#pragma GCC unroll 2
            for (int b = 0; b < count; ++b) {
              const Batch w = weight((b * kBand + j) * length, i);
              sums[b] = j == 0 ? w * value : mul_add(w, value, sums[b]);
            }
          }
          use_row(i, row * pitch + i, sums);
        }
      };
      std::array<const double*, kBand> near;
      if (k == grid.last) {
        std::copy_n(cells, axis.cells, &line[kReach]);
        for (Index j = 1; j <= kReach; ++j) {
          for (const Index i : {-j, axis.cells - 1 + j}) line[kReach + i] = cells[axis.inside(i)];
        }
        for (int j = 0; j < kBand; ++j) near[j] = &line[j];
        run(near, [=](Index at, Index i) { return load(weights + at + i); });
      } else {
        for (int j = 0; j < kBand; ++j)
          near[j] = cells + (axis.inside(place[k] + j - kReach) - place[k]) * axis.stride * pitch;
        run(near, [own = weights + place[k]](Index at, Index) { return Batch(own[at]); });
      }
    }
  });
}

}  // namespace

void FokkerPlanckOperator::apply_adjoint(Team& team, const double* state, const Target& target) {
  for (int k = int(transposed_.size()); k < grid.dim; ++k)
    transposed_.push_back(transposed_weights(grid.axes[k], k == grid.last ? grid.pitch : grid.axes[k].cells));
  adjoint_rates_.assign(grid.size, 0.0);
  by_current_.resize(grid.span);
  double *const out = adjoint_rates_.data(), *const gains = by_current_.data();
  for (int k = 0; k < grid.dim; ++k) {
    convolve<by_current, 2>(team, grid, k, transposed_[k], state, [&](const Place& place) {
      return [=, a = drift(k).row(place), d = diffusion(k, k).row(place)](Index column, Index i, const auto& sums) {
        store(gains + i, sums[0]);
        store(out + i, mul_add(load(a + column), sums[0], mul_add(load(d + column), sums[1], load(out + i))));
      };
    });
    for (int m = 0; m < grid.dim; ++m) {
      if (m == k || diffusion(k, m).is_zero()) continue;
      convolve<by_slope, 1>(team, grid, m, transposed_[m], gains, [&](const Place& place) {
        return [=, d = diffusion(k, m).row(place)](Index column, Index i, const auto& sums) {
          store(out + i, load(out + i) - load(d + column) * sums[0]);
        };
      });
    }
  }
  if (grid.absorbs()) {
    grid.for_atoms([&](Index atom, int k, int side, const Place& place) {
      const Index column = place[grid.last], cell = grid.index_of(place);
      const double a = drift(k).row(place)[column], d = diffusion(k, k).row(place)[column];
      out[cell] += escape_rate(side ? a : -a, d) * (state[atom] - state[cell]);
    });
  }
  for (Index i = grid.pitch - kLanes; i < grid.span; i += grid.pitch)
    store(out + i, load(out + i) * grid.live(grid.pitch - kLanes));
  for_batches(team, grid.size, [=](Index i) { target.take(i, target.factor * load(out + i), state); });
  damp(state, target);
}

}  // namespace driftwell::density
