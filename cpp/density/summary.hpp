#pragma once

#include "core/matrix.hpp"
#include "density/grid.hpp"

namespace driftwell::density {

/// The mean and covariance of masses of any positive sum, at the cell centres. With `atoms`, those count too, at the
/// walls. `cov` gets dim * dim entries.
void moments(const Grid& grid, const double* masses, const double* atoms, double* mean, double* cov);

/// The mass in the cells beside each wall: two entries an axis.
void edge_masses(const Grid& grid, const double* masses, double* out);

/// The mass of each wall's atoms, likewise.
void wall_totals(const Grid& grid, const double* atoms, double* out);

}  // namespace driftwell::density
