/// What an event's reset does to a density.
///
/// It acts on one axis at a time, in an order in which each new coordinate needs only old ones. Along a line, the
/// density is taken as linear between centres and cut into short pieces. Each piece's image is shared among the centres
/// around it, which keeps the mean, and a filter on either side takes off the variance that this adds. Draws are
/// averaged over a lattice of uniforms, which grows with the grid so that a second resolution checks it too.
#pragma once

#include "density/grid.hpp"
#include "model/system.hpp"
#include "tape/machine.hpp"

namespace driftwell::density {

/// A reset, compiled. It holds nothing of the grid's size.
struct ResetPlan {
  /// `name` is for messages.
  ResetPlan(const System& system, const Function& reset, std::string name);

  struct Pass {
    int axis;
    Tape tape;
    std::vector<Index> draws, inputs;
    bool uses_time, uses_other_axes;
  };
  std::vector<Pass> passes;
  std::string name;
};

class Reset {
 public:
  Reset(const Grid& grid, const ResetPlan& plan, Params params);

  /// Moves the cells of a state, and adds what lands beyond an absorbing wall to its atoms. With `keeps_sign`, a line
  /// on which the filters would ring goes without them. Otherwise the map is linear.
  void apply(double* state, double t, const double* inputs, bool keeps_sign, Monitor& monitor);
  /// The transpose of the linear map, for a function of the state in the cells and at the atoms.
  void pull_back(double* function, double t, const double* inputs, Monitor& monitor);

  /// So far, roughly in nanoseconds.
  double work = 0;

 private:
  /// Where one cell's mass goes: to `count` cells from `first` on, and to the walls.
  struct Column {
    Index first, count, weights;
    std::array<double, 2> lost;
  };
  /// A column for each cell of each line, or of one line that stands for all.
  struct Map {
    std::vector<Column> columns;
    std::vector<double> weights, made_with;
  };

  const Map& map_of(std::size_t pass, double t, const double* inputs, Monitor& monitor);
  /// Calls `visit(values, columns, atoms)` for each line along the pass's axis, and stores the values again.
  template <class Visit>
  void for_lines(std::size_t pass, const Map& map, double* state, Visit visit);

  const Grid& grid_;
  const ResetPlan& plan_;
  std::vector<double> params_;
  std::vector<Map> maps_;
};

}  // namespace driftwell::density
