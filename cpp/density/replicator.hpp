/// The replicator-mutator equation for a finite set of traits, with the fitness f = payoff x:
///   dx/dt = inheritance' (f x) + rates' x - (f . x) x.
#pragma once

#include "core/matrix.hpp"
#include "core/threads.hpp"

namespace driftwell::density {

struct Game {
  RowMatrix payoff;
  /// Empty for faithful copying, and for no spontaneous mutation.
  RowMatrix inheritance, rates;
};

/// Writes the shares and the log growth at each time. Every share keeps the relative accuracy `tol`, however small.
void replicate(const Game& game, const double* start, const std::vector<double>& times, double tol, double* shares,
               double* log_growth, Monitor& monitor);

}  // namespace driftwell::density
