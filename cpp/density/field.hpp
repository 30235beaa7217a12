#pragma once

#include "density/grid.hpp"
#include "tape/machine.hpp"

namespace driftwell::density {

/// A function of (x, t, held values) with one result, tabulated at the cell centres and kept up to date.
class Field {
 public:
  /// A `compact` field stores nothing along the outer axes that it does not depend on. `name` is for messages.
  Field(const Grid& grid, const Function& function, std::string name, bool compact = false);

  bool is_zero() const { return zero_; }
  bool is_uniform() const { return uniform_; }
  bool depends_on_time() const { return timed_; }
  /// Minus infinity becomes a valid value, as for the log of a likelihood.
  void allow_minus_infinity() { least_ = -kInfinity; }

  /// Does nothing, and returns false, unless an argument that matters has changed.
  bool update(Team& team, double t, const double* held);

  const double* data() const { return values_.data(); }
  const double* row(const Place& place) const {
    return data() + place[0] * strides_[0] + place[1] * strides_[1] + place[2] * strides_[2];
  }
  /// Along an outer axis.
  Index stride(int axis) const { return strides_[axis]; }

 private:
  void tabulate(Machine& machine, Index begin, Index end);

  const Grid* grid_;
  std::string name_;
  Tape tape_;
  bool zero_, uniform_, timed_, fresh_ = true;
  double least_ = std::numeric_limits<double>::lowest();
  Place strides_{};
  /// The time and the held values as last used, with zero for those that do not matter.
  std::vector<double> arguments_;
  std::vector<bool> matters_;
  std::vector<Machine> machines_;
  Buffer centres_, values_;
};

}  // namespace driftwell::density
