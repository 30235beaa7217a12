/// The loops that a sweep is made of. Sizes are whole numbers of batches.
///
/// Loads limit their speed, so each difference keeps what neighbouring results share in registers.
#pragma once

#include "density/operator.hpp"
#include "density/stencils.hpp"

namespace driftwell::density {

/// How many consecutive rows of a difference are worked out together.
inline constexpr int kTile = 4;

/// Rows in rising order, from `kReach` before the first face or cell.
using Window = std::array<const double*, 2 * kReach + kTile>;

inline Window shifted(Window window, Index by) {
  for (int j = 0; j < 2 * kReach; ++j) window[j] += by;
  return window;
}
/// For the upper faces of the cells of one row.
inline Window around(const double* row) { return {row - 3, row - 2, row - 1, row, row + 1, row + 2, row + 3, row + 4}; }

template <class T>
struct Strided {
  T* first;
  Index step;
  T* operator[](Index r) const { return first + r * step; }
};
using Rows = Strided<const double>;

/// A weighted difference, and what becomes of it.
enum class Stencil {
  /// Sets each face to the value there.
  face_value,
  /// Adds the slope at each face.
  face_slope,
  /// Across rows it adds the slope in each cell, and along them it sets it.
  cell_slope,
};

/// out = a b, or out += a b.
void multiply(Rows a, const double* b, double* out, Index out_step, Index count, Index pitch, bool adds = false);
/// inflow = below - above, or inflow += below - above.
void pass_through(const double* below, const double* above, double* inflow, Index size, bool adds);

/// Across rows that may lie anywhere, for `height` faces or cells, which is 1 or `kTile`.
template <Stencil stencil>
void across(const Window& rows, const Weights& weights, double factor, double* const* out, int height, Index size);
/// Across rows that follow each other, for `count` faces or cells.
template <Stencil stencil>
void across(Rows rows, const Weights& weights, double factor, Strided<double> out, Index count);

/// Within `count` rows that are `rows.step` apart, as are those of `out`. A face is its cell's upper one. `tapered`
/// holds each cell's own weights, for the batches at the ends, or is null.
void central_flux_along(Rows g, Rows q, double q_scale, const double* tapered, double* flux, Index count, Index columns,
                        Index pitch);
void slopes_along(Rows q, const Weights& weights, const double* tapered, double factor, double* out, Index count,
                  Index columns, Index pitch);

/// Lax-Friedrichs splitting, with each part limited from its own side, and three-point diffusion.
void monotone_flux(const Window& g, const Window& p, const double* a_below, const double* a_above, const Window& q,
                   double q_scale, double* flux, Index size);

/// Hands the target the net inflow through the faces `between` the rows and within them, plus `inflow` unless that is
/// null. `live` masks the last batch.
void finish(const double* inflow, const double* between, Rows flux, const double* state, Target target, Batch live,
            Index count, Index pitch);

}  // namespace driftwell::density
