#pragma once

#include "filters/ensemble/localisation.hpp"
#include "filters/filter.hpp"
#include "model/start.hpp"

namespace driftwell {

enum class EnsembleUpdate { sqrt, stochastic, deterministic };

struct EnsembleOptions {
  double r, s;
  EnsembleUpdate update;
  double inflation;
  bool rotate;
  /// A root of the matrix that is added to the ensemble's covariance in the gain, as in (4.9) and (4.10).
  Matrix reference;
  Localisation localisation;
  std::uint64_t seed;
};

/// The ensemble Kalman filter of the (r, s) family, with an ensemble Rauch-Tung-Striebel smoother.
FilterPlan<Start, EnsembleOptions> ensemble_plan(const FilterSetup& setup, Index size);

}  // namespace driftwell
