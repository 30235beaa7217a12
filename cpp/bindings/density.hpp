#pragma once

#include "bindings/common.hpp"
#include "density/grid.hpp"
#include "model/system.hpp"

namespace driftwell {

/// Python describes each axis as (lower, upper, cells, lower wall, upper wall).
using AxisList = std::vector<std::tuple<double, double, Index, int, int>>;

inline density::Grid to_grid(const AxisList& list, const System& system) {
  constexpr Index kFewestCells = 4;
  expect(std::ssize(list) == system.dim() && system.dim() <= density::kMostAxes, "an axis a state");
  double size = 1;
  std::vector<density::Axis> axes;
  for (const auto& [lower, upper, cells, low, high] : list) {
    const density::Axis axis{lower, upper, cells, {density::Wall(low), density::Wall(high)}};
    const int periodic = int(density::Wall::periodic);
    expect(lower < upper && cells >= kFewestCells && (size *= double(cells)) < 1e15, "an axis with room for a stencil");
    expect(std::min(low, high) >= 0 && std::max(low, high) <= periodic && (low == periodic) == (high == periodic),
           "known walls");
    axes.push_back(axis);
  }
  return density::Grid(std::move(axes));
}

}  // namespace driftwell
