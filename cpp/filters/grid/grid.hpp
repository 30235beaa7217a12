/// The filter whose belief is a density on a grid: mutation between rows, and selection at each.
#pragma once

#include "density/grid.hpp"
#include "filters/filter.hpp"
#include "model/system.hpp"

namespace driftwell {

struct GridOptions {
  double r, s;
  /// Of each prediction's L1 error, and its largest step.
  double tol, dt;
  bool smoothing;
  /// Whether each wall, two an axis, only stands for unbounded space.
  std::vector<bool> open;
};

/// `prior` holds the cells' masses. A row's extras are the density in each cell, then the mass at each wall.
std::unique_ptr<Filter> grid_filter(std::shared_ptr<const System> system, const density::Grid& grid,
                                    const double* prior, const GridOptions& options);

}  // namespace driftwell
