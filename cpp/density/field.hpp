#pragma once

#include "density/grid.hpp"
#include "tape/machine.hpp"

namespace driftwell::density {

/// A compiled function of the state, the time, the inputs and the parameters, with one result.
struct Formula {
  /// A `compact` one is not tabulated along the outer axes that it does not depend on. `name` is for messages.
  Formula(const Function& function, std::string name, bool compact = false);

  Tape tape;
  std::string name;
  bool compact, is_zero, uses_time;
  std::vector<Index> axes, inputs;
};

/// A formula, tabulated at the cell centres and kept up to date.
class Field {
 public:
  Field(const Grid& grid, Formula formula, Params params);

  bool is_zero() const { return formula_.is_zero; }
  bool is_uniform() const { return formula_.axes.empty(); }
  bool depends_on_time() const { return formula_.uses_time; }
  /// Minus infinity becomes a valid value, as for the log of a likelihood.
  void allow_minus_infinity() { least_ = -kInfinity; }

  /// Does nothing, and returns false, unless an argument that matters has changed.
  bool update(Team& team, double t, const double* inputs);

  const double* data() const { return values_.data(); }
  double& at(const Place& place) { return values_[row(place) - data() + place[grid_->last]]; }
  double at(const Place& place) const { return row(place)[place[grid_->last]]; }
  const double* row(const Place& place) const {
    return data() + place[0] * strides_[0] + place[1] * strides_[1] + place[2] * strides_[2];
  }
  /// Along an outer axis.
  Index stride(int axis) const { return strides_[axis]; }

 private:
  void tabulate(Machine& machine, Index begin, Index end);

  const Grid* grid_;
  Formula formula_;
  std::vector<double> params_;
  bool fresh_ = true;
  double least_ = std::numeric_limits<double>::lowest();
  Place strides_{};
  /// As last used, with zero for those that do not matter.
  double time_ = 0;
  std::vector<double> inputs_;
  std::vector<Machine> machines_;
  Buffer centres_, values_;
};

}  // namespace driftwell::density
