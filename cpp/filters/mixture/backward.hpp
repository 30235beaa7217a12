/// Goes back through the record of a mixture's changes, for a smoother.
#pragma once

#include "filters/mixture/components.hpp"
#include "filters/random_draws.hpp"

namespace driftwell::mixture {

/// Gives each past component a weight, and a Gaussian in its own z. A split, a settling and an update each relate the
/// old z to the new by a linear regression, so this is Rauch, Tung and Striebel's step. At a merge, the ratio of the
/// smoothed to the filtered law becomes a Gaussian likelihood for each member.
class BackwardMoments {
 public:
  explicit BackwardMoments(const Components& last);

  void undo(const Link& link);
  /// The smoothed belief, given the filtered one at the same point of the record.
  Components smoothed(const Rule& rule, const Components& filtered) const;

 private:
  void pool(const Link& link);
  void unmerge(const Link& link);

  std::vector<double> weights_;
  /// The mean of z, and then its covariance.
  Table normals_;
};

/// Draws paths along the same links, each a component and a value of its z.
class BackwardPaths {
 public:
  BackwardPaths(const Components& last, Index count, RandomDraws& random);

  void undo(const Link& link);
  /// One a row.
  Matrix states(const Rule& rule, const Components& filtered) const;

 private:
  /// The paths in each component.
  std::vector<std::vector<Index>> by_component(Index count) const;
  void unmerge(const Link& link);

  RandomDraws& random_;
  std::vector<Index> components_;
  Matrix z_;
};

}  // namespace driftwell::mixture
