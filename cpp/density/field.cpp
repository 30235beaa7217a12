#include "density/field.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace driftwell::density {

Field::Field(const Grid& grid, const Function& function, std::string name, bool compact)
    : grid_(&grid),
      name_(std::move(name)),
      tape_(function, function.arguments - grid.dim),
      uniform_(!function.uses(0, grid.dim)),
      timed_(function.uses(grid.dim)),
      arguments_(function.arguments - grid.dim),
      centres_(grid.pitch) {
  const Node& result = function.nodes[function.outputs[0]];
  zero_ = result.op == Op::constant && result.value() == 0;
  Index size = grid.pitch;
  for (int k = grid.last - 1; k >= 0; --k) {
    if (!compact || function.uses(k)) strides_[k] = std::exchange(size, size * grid.axes[k].cells);
  }
  values_.resize(size);
  for (Index k = grid.dim; k < function.arguments; ++k) matters_.push_back(function.uses(k));
  for (Index i = 0; i < grid.pitch; ++i) centres_[i] = grid.axes[grid.last].centre(std::min(i, grid.columns - 1));
}

bool Field::update(Team& team, double t, const double* held) {
  bool changed = std::exchange(fresh_, false);
  for (std::size_t k = 0; k < arguments_.size(); ++k) {
    const double value = !matters_[k] ? 0 : k == 0 ? t : held[k - 1];
    changed |= std::exchange(arguments_[k], value) != value;
  }
  if (!changed || zero_) return changed;
  const Index width = std::min(std::ssize(values_), tape_.block_width());
  while (std::ssize(machines_) < team.size()) machines_.emplace_back(tape_, width);
  team.for_ranges(ceil_div(std::ssize(values_), width), [&](Index begin, Index end, Index worker) {
    Machine& machine = machines_[worker];
    machine.set(grid_->dim, arguments_.data(), std::ssize(arguments_));
    machine.prepare();
    Pacer pacer(team.monitor());
    for (Index block = begin; block < end; ++block) {
      tabulate(machine, block * width, std::min(std::ssize(values_), (block + 1) * width));
      pacer.tick(tape_.cost * double(width));
    }
  });
  return true;
}

void Field::tabulate(Machine& machine, Index begin, Index end) {
  const Grid& grid = *grid_;
  for (Index first = begin, count; first < end; first += count) {
    const Index column = first % grid.pitch;
    count = std::min(end - first, grid.pitch - column);
    std::copy_n(centres_.data() + column, count, machine.argument(grid.last) + first - begin);
    for (int k = 0; k < grid.last; ++k) {
      if (strides_[k] == 0) continue;
      const Axis& axis = grid.axes[k];
      fill_row(machine.argument(k) + first - begin, count, axis.centre(first / strides_[k] % axis.cells));
    }
  }
  machine.set_live(end - begin);
  machine.run();
  const double* results = machine.result(0);
  Mask valid(true);
  for (Index i = 0; i < end - begin; i += kLanes) {
    const Batch value = load(results + i);
    valid = valid & (value >= least_) & (value < kInfinity);
    store(values_.data() + begin + i, value);
  }
  if (xsimd::all(valid)) return;

  fresh_ = true;
  Index bad = begin;
  while (values_[bad] >= least_ && values_[bad] < kInfinity) ++bad;
  std::string point;
  for (int k = 0; k < grid.last; ++k)
    point += to_text(grid.axes[k].centre(strides_[k] ? bad / strides_[k] % grid.axes[k].cells : 0)) + ", ";
  throw NumericalError(name_ + " is " + to_text(values_[bad]) + " at the cell centre [" + point +
                       to_text(centres_[bad % grid.pitch]) + "]" + (timed_ ? " at t = " + to_text(arguments_[0]) : "") +
                       ". Keep the grid where it is finite.");
}

}  // namespace driftwell::density
