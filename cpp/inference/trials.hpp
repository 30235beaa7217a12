/// The log-likelihood of trials that each end at a wall, or are still running.
///
/// Three grades of the passage solver give two Richardson extrapolations, and their gap is the estimate of the error.
/// Early on, the density goes as exp(-d^2 / 4 t) / t^(3/2) times a smooth factor, and no lattice holds that far into
/// its tail. So it is the factor that is interpolated, and extrapolated back from where the lattice is accurate.
#pragma once

#include "core/threads.hpp"
#include "density/passage_times.hpp"

namespace driftwell {

/// Trials that share the values of their conditions.
struct Condition {
  std::vector<double> values, durations;
  /// 0 and 1 for the walls, and 2 for a trial that has not ended.
  std::vector<std::int64_t> exits;
};

struct Trials {
  /// Its start also gives the delay and the share of lapses, and its swept values are a set's and then a condition's.
  density::PassagePlan plan;
  /// From 0 to the longest duration.
  std::vector<double> breakpoints;
  std::vector<double> params;
  std::vector<Condition> conditions;
  /// How many walls absorb.
  int exits;
};

/// Each level has twice the cells and steps of the one before. `scale` is that of the time mesh.
struct Fineness {
  int level;
  double scale;
};

/// One row for each set: its log-likelihood, an estimate of the error in that, how far its trials lie in the tails, in
/// log density, and the earliest time that the mesh should resolve.
RowMatrix log_likelihoods(const Trials& trials, const RowMatrix& sets, Fineness fineness, std::array<bool, 2> absorbs,
                          Index threads, Monitor& monitor);

}  // namespace driftwell
