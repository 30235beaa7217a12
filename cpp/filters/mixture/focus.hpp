/// Narrows a prior to the neighbourhood that a smoother has found.
///
/// What a fit leaves out counts as noise, and is a fixed share of the belief's spread at that time. Where later rows
/// pin an early state down far more finely, as they do in a model with little noise, that noise is all that its
/// smoothed variance shows. So the run is repeated from the prior times a Gaussian window, which is several times as
/// wide as the smoothed belief and so hardly changes it.
#pragma once

#include "filters/mixture/components.hpp"

namespace driftwell::mixture {

/// A system whose log-likelihood is the window that its row describes.
System window_system(const System& extended);

/// The row, or none if a repeat would gain nothing. `unresolved` is the worst sum of w (e^2 + e3) in the run from
/// `prior`. An `eager` caller expects false noise to have hidden how far the rows narrow that prior.
std::optional<std::vector<double>> window_about(const Components& smoothed, const Components& prior, double unresolved,
                                                bool eager);

}  // namespace driftwell::mixture
