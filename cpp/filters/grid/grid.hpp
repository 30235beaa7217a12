/// The filter whose belief is a density on a grid: mutation between rows, and selection at each.
#pragma once

#include "density/grid.hpp"
#include "filters/filter.hpp"

namespace driftwell {

struct GridOptions {
  double r, s;
  /// Of each prediction's L1 error.
  double tol;
  /// Whether each wall, two an axis, only stands for unbounded space.
  std::vector<bool> open;
  /// As in the density's plan.
  bool has_interface;
};

/// It starts from the masses of the cells and the atoms. A row's extras are the density in each cell, then the mass at
/// each wall.
FilterPlan<const double*> grid_plan(const FilterSetup& setup, const density::Grid& grid, const GridOptions& options);

}  // namespace driftwell
