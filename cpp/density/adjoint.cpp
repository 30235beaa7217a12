/// The exact transpose of the central sweep. It turns the values of a function in the cells and at the atoms into the
/// rate at which its expectation changes.
#include <algorithm>

#include "density/mutation.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {

void Mutation::apply_adjoint(const double* state, const Target& target) {
  double* const out = target.out;
  std::fill_n(out, grid.size, 0.0);
  for (Index row = 0; row < grid.rows; ++row) {
    Place place = grid.place_of(row);
    for (Index column = 0; column < grid.columns; ++column) {
      const Index cell = row * grid.pitch + column;
      const auto position = [&](int k) { return k == grid.last ? column : place[k]; };
      const auto moved = [&](int k, Index to) {
        return cell + (grid.axes[k].inside(to) - position(k)) * (k == grid.last ? 1 : grid.axes[k].stride * grid.pitch);
      };
      for (int k = 0; k < grid.dim; ++k) {
        const Axis& axis = grid.axes[k];
        const Index i = position(k);
        // What a unit of this cell's g and q gains, through every face that reads it.
        double by_g = 0, by_q = 0;
        const bool whole = i >= 2 * kReach && i + 2 * kReach < axis.cells;
        if (whole) {
          const Index step = k == grid.last ? 1 : axis.stride * grid.pitch;
          for (int j = 0; j < kReach; ++j) {
            const double *above = state + cell + j * step, *below = state + cell - j * step;
            const double up = above[step] - *above, down = *below - below[-step];
            by_g += kFaceValue[kReach][j] * (up + down);
            by_q += kFaceSlope[kReach][j] * (up - down);
          }
        }
        for (Index face = i + 1 - kReach; !whole && face <= i + kReach; ++face) {
          const int order = face_reach(axis, face), j = int(face > i ? face - i - 1 : i - face);
          const double jump = state[moved(k, face)] - state[moved(k, face - 1)];
          by_g += kFaceValue[order][j] * jump;
          by_q += kFaceSlope[order][j] * (face > i ? jump : -jump);
        }
        const double a = drift(k).row(place)[column], d = diffusion(k, k).row(place)[column];
        out[cell] += a * by_g + d * by_q;
        for (const int side : {0, 1}) {
          if (!axis.absorbs(side) || i != side * (axis.cells - 1)) continue;
          const Index atom = axis.atoms[side] + (k == grid.last ? row : grid.row_without(k, row) * grid.pitch + column);
          out[cell] += escape_rate(side ? a : -a, d) * (state[atom] - state[cell]);
        }
        for (int m = 0; m < grid.dim; ++m) {
          if (m == k || diffusion(k, m).is_zero()) continue;
          const Field& mixed = diffusion(k, m);
          for (int j = -kReach; j <= kReach; ++j) {
            if (j == 0) continue;
            const Index to = position(m) + j, shift = grid.axes[m].inside(to) - position(m);
            const double weight = kCellSlope[cell_reach(grid.axes[m], position(m))][std::abs(j) - 1];
            out[moved(m, to)] -= (j > 0 ? weight : -weight) * by_g *
                                 mixed.row(place)[column + shift * (m == grid.last ? 1 : mixed.stride(m))];
          }
        }
      }
    }
  }
  for (Index i = 0; i < grid.span; ++i) {
    out[i] *= target.factor;
    if (target.sum) target.sum[i] += target.weight * out[i];
  }
  damp(state, target);
}

}  // namespace driftwell::density
