#pragma once

#include <array>

#include "core/simd.hpp"

namespace driftwell {

/// Sums in a tree whose nodes are one cache line each.
class SumTree {
 public:
  explicit SumTree(Index count) {
    for (Index size = count; levels_.empty() || size > 1; size = ceil_div(size, kBranches))
      levels_.emplace_back(round_up(size, kBranches));
  }

  double total() const { return total_; }
  double& leaf(Index place) { return levels_[0][place]; }

  /// Call after changing that leaf.
  void update(Index place) {
    for (std::size_t level = 0; level < levels_.size(); ++level) {
      const double* const node = &levels_[level][(place /= kBranches) * kBranches];
      const double sum = ((node[0] + node[1]) + (node[2] + node[3])) + ((node[4] + node[5]) + (node[6] + node[7]));
      (level + 1 < levels_.size() ? levels_[level + 1][place] : total_) = sum;
    }
  }

  /// The leaf that covers `pick`, when they are laid end to end. It is never an empty one.
  Index find(double pick) const {
    Index place = 0;
    for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
      const double* const node = &(*level)[place * kBranches];
      std::array<double, kBranches> before{};
      Index branch = 0;
      for (Index k = 1; k < kBranches; ++k) branch += (before[k] = before[k - 1] + node[k - 1]) <= pick;
      while (branch > 0 && node[branch] == 0) --branch;
      pick -= before[branch];
      place = place * kBranches + branch;
    }
    return place;
  }

  static constexpr Index kBranches = 8;

 private:
  std::vector<Buffer> levels_;
  double total_ = 0;
};

}  // namespace driftwell
