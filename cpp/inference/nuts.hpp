/// The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial draws along the trajectory (Betancourt, 2017).
///
/// Chains move in step, so that one call gives the gradients of all, in lanes. Warm-up tunes the step by dual
/// averaging, and a dense metric over windows that double.
#pragma once

#include <functional>

#include "core/matrix.hpp"
#include "core/threads.hpp"

namespace driftwell {

struct NutsOptions {
  Index warmup, draws;
  /// The mean chance of acceptance that the step is tuned to.
  double acceptance;
  std::uint64_t seed;
};

/// Takes a point a row, and gives a row each: the log density, and then its gradient.
using LogDensity = std::function<RowMatrix(const RowMatrix& points)>;

/// `starts` has a row a chain, and the density should be about a standard normal. Each row of the result is a draw,
/// chain by chain: the point, its log density, the gradients that it took, and whether it diverged.
RowMatrix run_nuts(const LogDensity& density, const RowMatrix& starts, const NutsOptions& options, Monitor& monitor);

}  // namespace driftwell
