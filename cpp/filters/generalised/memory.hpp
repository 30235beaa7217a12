#pragma once

#include "filters/filter.hpp"
#include "filters/gaussian/sigma_points.hpp"

namespace driftwell {

struct MemoryOptions {
  Index order, window;
  bool keep_cov;
  /// The model with its coloured noises taken as white, which serves while no two rows are within `reach`.
  std::shared_ptr<const System> white;
};

struct MemoryStart {
  Belief prior;
  double reach;
};

/// Generalised filtering with memory: Gauss-Newton descent on the action of the last rows.
///
/// Its extras are the free energy, the accuracy, then the generalised state, its deviations and, if kept, its
/// covariance.
FilterPlan<MemoryStart> memory_plan(const FilterSetup& setup, const MemoryOptions& options);

}  // namespace driftwell
