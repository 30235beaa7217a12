/// Reads a step's bias from the copies of a paired plan.
#pragma once

#include "model/system.hpp"

namespace driftwell {

/// The states of some paths at some times, path by path. Those that failed are left out.
struct Sample {
  std::vector<const double*> paths;
  Index times, stride;

  double at(std::size_t path, Index time, Index entry) const { return paths[path][time * stride + entry]; }
};

/// Gaps between whole and half steps in means, variances and stopping, in spreads. Each is the worst of them all.
struct Gaps {
  /// The largest, its standard error, and the most that any can be at two standard errors.
  double largest = 0, error = 0, most = 0;
  /// The least that chance cannot explain.
  double evident = 0;
  /// How far single paths have lately parted.
  double recent = 0;
  /// The mean time for which a path has run.
  double lived = kInfinity;

  void add(const Gaps& other);
};

Gaps gaps_of(const Sample& sample, const System& system, bool stops);

/// For each time, the spread of a state. One that no noise reaches is measured against how far it travels.
std::vector<double> spreads_of(const Sample& sample, Index state);

}  // namespace driftwell
