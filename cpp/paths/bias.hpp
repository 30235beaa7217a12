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

/// What the gaps between whole and half steps, in means, variances and stopping, are held to. Both are in spreads.
struct GapLimits {
  double gap;
  /// Copies part in chaos or at a root, whatever the step, and a gap is then lost in its error. It has to do that none
  /// shows, and that they have lately parted by less than this.
  double recent;
};

/// Each is the worst over all states and times.
struct Gaps {
  /// How far the step is from meeting its limits, which grows about like h^2.
  double excess = 0;
  /// A gap that chance does not explain, and the standard error of any gap.
  double measured = 0, error = 0;
  /// The mean time for which a path has run.
  double lived = kInfinity;

  void add(const Gaps& other);
};

Gaps gaps_of(const Sample& sample, const System& system, bool stops, GapLimits limits);

/// For each time, the spread of a state. One that no noise reaches is measured against how far it travels.
std::vector<double> spreads_of(const Sample& sample, Index state);

}  // namespace driftwell
