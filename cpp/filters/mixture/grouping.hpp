#pragma once

#include "filters/mixture/components.hpp"

namespace driftwell::mixture {

/// Merges the cheapest pair while it costs under `tol`, or there are more than `most`. Returns, for each component, the
/// one that stands for its group.
///
/// With Runnalls's (2007) bound b on the divergence, and D = b (1 / w_i + 1 / w_j), a pair costs b (D / (1 + D))^2. The
/// factor is empirical: the bound is far too high for components that overlap.
std::vector<Index> group(const Table& moments, std::vector<double> shares, double tol, Index most, Pacer& pacer);

}  // namespace driftwell::mixture
