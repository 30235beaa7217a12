/// What a function does between the cell centres, where a grid cannot see it.
///
/// Each cell is enclosed by interval arithmetic. One that may hold a jump, a kink or a bump is halved until its parts
/// are resolved, and those give the function's mean over it.
#pragma once

#include "density/grid.hpp"
#include "tape/machine.hpp"

namespace driftwell::density {

/// A cell whose centre does not speak for it.
struct Feature {
  Place place;
  double centre;
  /// The means over the cell of the function's excess over that value and of its shortfall, and its largest excess.
  double above = 0, below = 0, top = 0;
  double mean_reciprocal = 0;
  /// What the parts that were left unresolved may add to the mean.
  double doubt = 0;
};

class CellProbe {
 public:
  /// `function` takes the state, the time, the inputs and the parameters. It gives the value, and then a size beside
  /// which a change in that is judged.
  explicit CellProbe(const Function& function);

  /// False for sums and products, which hide nothing.
  bool may_hide() const { return !tapes_.empty(); }
  bool changes() const { return changes_; }

  /// `least_size` is added to the function's own.
  std::vector<Feature> find(const Grid& grid, Params params, double t, const double* inputs, double least_size,
                            Monitor& monitor) const;

 private:
  /// From a box's lower corner as the state and its upper one as the data: the value, the size and the doubt.
  /// The first is for whole cells, and the second for their parts.
  std::vector<Tape> tapes_;
  std::vector<Index> axes_;
  bool changes_;
};

}  // namespace driftwell::density
