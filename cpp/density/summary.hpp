#pragma once

#include "core/matrix.hpp"
#include "density/grid.hpp"

namespace driftwell::density {

/// The mean and covariance of masses of any positive sum, at the cell centres. With `atoms`, those count too, at the
/// walls. `cov` gets dim * dim entries. On a periodic axis the mean is circular, and distances go the short way round.
void moments(const Grid& grid, const double* masses, const double* atoms, double* mean, double* cov);

/// The sum of the sizes of the masses in each slice across an axis.
std::vector<double> marginal(const Grid& grid, const double* masses, int axis);

/// The mass in the cells beside each wall: two entries an axis.
void edge_masses(const Grid& grid, const double* masses, double* out);

/// The mass of each wall's atoms, likewise.
void wall_totals(const Grid& grid, const double* atoms, double* out);

}  // namespace driftwell::density
