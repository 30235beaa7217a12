/// An ensemble's likelihood and smoother under a taper. With few members, every sample correlation beyond it is noise.
#pragma once

#include <span>

#include "core/matrix.hpp"
#include "core/threads.hpp"

namespace driftwell {

/// For each of some points, the others that are near it and their weights, in compressed rows.
struct Taper {
  std::vector<Index> starts, neighbours;
  std::vector<double> weights;
};

/// All are empty if there is no localisation.
struct Localisation {
  Taper outputs_of_states, outputs_of_outputs, states_of_states;
};

/// The log density of a row, as a product over its entries, each given the earlier ones near it (Whitaker and Hamill,
/// 2002). `anomalies` and `misses` are whitened, and the first has been divided by sqrt(members - 1). `columns` gives
/// each output's place in them, or -1.
double local_log_density(const Taper& taper, std::span<const Index> columns, Matrix anomalies, Vector misses);

/// Adds to each state's `points` its regression on the nearby states of the next forecast, times the `correction` to
/// those. A weight w makes a neighbour count as seen with an error of 1 / w - 1 times its variance. Both `forecast` and
/// `correction` are in units in which the first has columns of norm 1 or 0.
void regress_locally(const Taper& taper, const Matrix& anomalies, const Matrix& forecast, const Matrix& correction,
                     Matrix& points, Team& team);

}  // namespace driftwell
