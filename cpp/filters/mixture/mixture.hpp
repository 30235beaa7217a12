#pragma once

#include "filters/filter.hpp"
#include "model/start.hpp"

namespace driftwell {

struct MixtureOptions {
  double tol;
  /// The most components between steps. Zero leaves it to what one costs.
  Index budget;
  /// Whether a belief that it cannot hold is a NumericalError, and not a warning.
  bool gives_up;
};

/// The adaptive mixture of bent Gaussians. Its one extra result is the number of components after each row.
FilterPlan<Start> mixture_plan(const FilterSetup& setup, const MixtureOptions& options);

}  // namespace driftwell
