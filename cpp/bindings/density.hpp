#pragma once

#include "bindings/common.hpp"
#include "density/grid.hpp"
#include "model/system.hpp"

namespace driftwell {

/// Python describes each axis as (lower, upper, cells, lower wall, upper wall).
using AxisList = std::vector<std::tuple<double, double, Index, std::string, std::string>>;

inline density::Axis to_axis(const AxisList::value_type& given) {
  constexpr Index kFewestCells = 4;
  const auto& [lower, upper, cells, low, high] = given;
  const auto wall = [](std::string_view name) {
    return named<density::Wall>(name, {"reflecting", "absorbing", "periodic"});
  };
  expect(std::isfinite(upper - lower) && lower < upper && cells >= kFewestCells, "an axis with room for a stencil");
  expect((low == "periodic") == (high == "periodic"), "periodic walls in pairs");
  return {lower, upper, cells, {wall(low), wall(high)}};
}

inline density::Grid to_grid(const AxisList& list, const System& system) {
  expect(std::ssize(list) == system.dim() && system.dim() <= density::kMostAxes, "an axis a state");
  expect(system.count(Arg::swept) + system.count(Arg::signals) == 0, "a system driven by its inputs alone");
  double size = 1;
  std::vector<density::Axis> axes;
  for (const auto& given : list)
    expect((size *= double(axes.emplace_back(to_axis(given)).cells)) < 1e15, "fewer cells");
  return density::Grid(std::move(axes));
}

}  // namespace driftwell
