#pragma once

#include "bindings/common.hpp"
#include "density/grid.hpp"

namespace driftwell {

/// Python describes each axis as (lower, upper, cells, lower wall, upper wall).
using AxisList = std::vector<std::tuple<double, double, Index, int, int>>;

inline density::Grid to_grid(const AxisList& list) {
  std::vector<density::Axis> axes;
  for (const auto& [lower, upper, cells, low, high] : list)
    axes.push_back({lower, upper, cells, {density::Wall(low), density::Wall(high)}});
  return density::Grid(std::move(axes));
}

}  // namespace driftwell
