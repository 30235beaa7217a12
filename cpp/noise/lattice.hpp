#pragma once

#include "noise/source.hpp"

namespace driftwell {

/// One octave of a moving average.
struct Level {
  /// How many new normal draws each cell brings, and how many it depends on. The second is a multiple of the first.
  Index stride, taps;
  /// From those draws, and then the coefficients of the next coarser level, to this level's coefficients. There is one
  /// matrix for each half of the coarser cell.
  RowMatrix halves[2];
};

/// Stationary smooth noise as a moving average of normal draws on a lattice, w(t) = sum_j xi_j phi(t - j spacing).
///
/// Only a few draws count at any time, and each is a function of its place on the lattice, so the cost is linear in
/// the horizon, memory is constant, and the path is the same wherever a run starts. A long memory takes several levels,
/// finest first, each with cells twice as long as the one before; together they cost twice what the finest does.
std::shared_ptr<Source> lattice_source(double cell, const std::vector<Level>& levels);

}  // namespace driftwell
