/// Moves masses between grids, to eighth order where they are smooth and without changing their sum.
#pragma once

#include "density/grid.hpp"

namespace driftwell::density {

/// The filter 1 - c0 d^2 + c1 d^4 - c2 d^6, where d is the central difference. It undoes a blur of variance 2 c0.
using Sharpening = std::array<double, 3>;

/// Filters one line in place. It leaves the cell beside a wall alone, since the density may be infinite there.
void sharpen(const Axis& axis, const Sharpening& weights, std::vector<double>& line);

/// From an array of shape (outer, from.cells, inner) to one of (outer, to.cells, inner). What lies beyond `to` is
/// dropped. Periodic axes must have the same ends.
void resample(const double* masses, Index outer, Index inner, const Axis& from, const Axis& to, double* out);

}  // namespace driftwell::density
