#include "density/field.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace driftwell::density {

Formula::Formula(const Function& function, std::string name, bool compact)
    : tape(function, {Arg::time, Arg::inputs}),
      name(std::move(name)),
      compact(compact),
      is_zero(function.nodes[function.outputs[0]] == Node{Op::constant, {}}),
      uses_time(function.uses(Arg::time)),
      axes(function.used(Arg::state)),
      inputs(function.used(Arg::inputs)) {}

Field::Field(const Grid& grid, Formula formula, Params params)
    : grid_(&grid),
      formula_(std::move(formula)),
      params_(params.begin(), params.end()),
      inputs_(formula_.tape.layout.count(Arg::inputs)),
      centres_(grid.pitch) {
  Index size = grid.pitch;
  for (int k = grid.last - 1; k >= 0; --k) {
    if (!formula_.compact || std::ranges::count(formula_.axes, k))
      strides_[k] = std::exchange(size, size * grid.axes[k].cells);
  }
  values_.resize(size);
  for (Index i = 0; i < grid.pitch; ++i) centres_[i] = grid.axes[grid.last].centre(std::min(i, grid.columns - 1));
}

bool Field::update(Team& team, double t, const double* inputs) {
  bool changed = std::exchange(fresh_, false);
  if (formula_.uses_time) changed |= std::exchange(time_, t) != t;
  for (const Index k : formula_.inputs) changed |= std::exchange(inputs_[k], inputs[k]) != inputs[k];
  if (!changed || is_zero()) return changed;
  const Index width = std::min(std::ssize(values_), formula_.tape.block_width());
  while (std::ssize(machines_) < team.size()) machines_.emplace_back(formula_.tape, width).load(params_);
  team.for_ranges(ceil_div(std::ssize(values_), width), [&](Index begin, Index end, Index worker) {
    Machine& machine = machines_[worker];
    machine.set(Arg::time, time_);
    machine.set(Arg::inputs, inputs_.data());
    machine.prepare();
    Pacer pacer(team.monitor());
    for (Index block = begin; block < end; ++block) {
      tabulate(machine, block * width, std::min(std::ssize(values_), (block + 1) * width));
      pacer.tick(formula_.tape.cost * double(width));
    }
  });
  return true;
}

void Field::tabulate(Machine& machine, Index begin, Index end) {
  const Grid& grid = *grid_;
  for (Index first = begin, count; first < end; first += count) {
    const Index column = first % grid.pitch;
    count = std::min(end - first, grid.pitch - column);
    std::copy_n(centres_.data() + column, count, machine.argument(Arg::state, grid.last) + first - begin);
    for (int k = 0; k < grid.last; ++k) {
      if (strides_[k] == 0) continue;
      const Axis& axis = grid.axes[k];
      fill_row(machine.argument(Arg::state, k) + first - begin, count, axis.centre(first / strides_[k] % axis.cells));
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
  throw NumericalError(formula_.name + " is " + to_text(values_[bad]) + " at the cell centre [" + point +
                       to_text(centres_[bad % grid.pitch]) + "]" +
                       (formula_.uses_time ? " at t = " + to_text(time_) : "") + ". Keep the grid where it is finite.");
}

}  // namespace driftwell::density
