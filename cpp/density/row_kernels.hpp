/// The loops that a sweep is made of. Sizes are whole numbers of batches.
#pragma once

#include "density/mutation.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {

/// The cells on both sides of a face, in rising order.
using Window = std::array<const double*, 2 * kReach>;

inline Window shifted(Window window, Index by) {
  for (const double*& row : window) row += by;
  return window;
}
/// For the upper faces of the cells of one row.
inline Window around(const double* row) { return {row - 3, row - 2, row - 1, row, row + 1, row + 2, row + 3, row + 4}; }

struct Rows {
  const double* first;
  Index step;
  const double* operator[](Index r) const { return first + r * step; }
};

void multiply(Rows a, const double* b, double* out, Index out_step, Index count, Index pitch);
/// Adds below - above to `inflow`, and leaves `above` in `below` for the next cells.
void pass_through(double* below, const double* above, double* inflow, Index size);

void central_flux(const Window& g, const Window& q, int reach, double q_scale, double* flux, Index size);
/// Lax-Friedrichs splitting, with each part limited from its own side, and three-point diffusion.
void monotone_flux(const Window& g, const Window& p, const double* a_below, const double* a_above, const Window& q,
                   double q_scale, double* flux, Index size);
void subtract_slopes(const Window& q, const Weights& weights, double factor, double* g, Index size);

/// The same within rows. `tapered` holds each cell's own weights, for the batches at the ends, or is null.
void central_flux_along(Rows g, Rows q, double q_scale, const double* tapered, double* flux, Index count, Index columns,
                        Index pitch);
void subtract_slopes_along(const double* q, const Weights& weights, const double* tapered, double factor, double* g,
                           Index columns, Index pitch);

/// Hands the target the net inflow through the faces `between` the rows and within them, plus `inflow` unless that is
/// null. `live` masks the last batch.
void finish(const double* inflow, const double* between, Rows flux, Target target, Batch live, Index count,
            Index pitch);

}  // namespace driftwell::density
