#pragma once

#include "density/cell_probe.hpp"
#include "density/field.hpp"
#include "density/reset.hpp"

namespace driftwell::density {

/// The Ito drift, and then the rows of D = G G' / 2, at the nearest state within the bounds.
Exprs drift_and_diffusion(Terms& terms, const Exprs& state);

/// A system on a grid, compiled for any values of its parameters. It holds nothing of the grid's size.
struct Plan {
  /// `fitness` takes the other trait as its data. `has_interface` says that a Stratonovich diffusion jumps.
  Plan(Grid cells, System model, std::optional<Function> fitness, bool has_interface);

  const Grid grid;
  const System system;
  const std::optional<Function> fitness;
  const bool has_interface;
  /// In cells: the drift along each axis, then the lower triangle of the diffusion.
  std::vector<Formula> coefficients;
  /// Of the drift along each axis, the diffusion along each, and the fitness less the rates of events.
  std::vector<CellProbe> probes;
  /// Of each event, and then of the totals.
  std::vector<ResetPlan> resets;
  /// The events that fire as point processes, with their intensities.
  std::vector<std::pair<Index, Formula>> intensities;
};

}  // namespace driftwell::density
