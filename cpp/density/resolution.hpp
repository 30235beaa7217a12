/// How well the grid resolves a density, judged from its eighth differences.
#pragma once

#include "density/operator.hpp"

namespace driftwell::density {

/// Along one axis, for masses that sum to 1.
struct Resolution {
  /// The eighth differences beside the second, both scaled to 1 for a sawtooth. It is 0.55 at a jump or a spike, and
  /// 0.2 for a Gaussian whose deviation is one cell.
  double roughness = 0;
  /// The same, counting only the cells where drift outweighs diffusion, since only there does ringing last.
  double lasting_roughness = 0;
  /// The mass in features that are a cell or two wide.
  double unresolved = 0;
  /// How fast the differences add to the L1 error, and how fast diffusion wears that error away.
  double error_rate = 0, healing_rate = 0;
};

Resolution resolution(Team& team, const FokkerPlanckOperator& generator, const double* masses, int axis);

/// Makes the masses non-negative without changing their sum. A deficit is taken from the next cells along each axis,
/// so that ripples in a tail cancel: clipping alone would pump mass into the tails.
void repair(Team& team, const Grid& grid, double* masses);

}  // namespace driftwell::density
