/// Goes back through the record of a mixture's changes, for a smoother.
#pragma once

#include "filters/mixture/components.hpp"
#include "filters/random_draws.hpp"

namespace driftwell::mixture {

/// Gives each past component a weight, and a Gaussian in its own z. A split and a settling relate the old z to the new
/// by a linear regression, so this is Rauch, Tung and Striebel's step. An update bends that relation. At a merge, the
/// ratio of the smoothed to the filtered law becomes a Gaussian likelihood for each member.
class BackwardMoments {
 public:
  BackwardMoments(const Rule& rule, const Components& last);

  void undo(const Link& link);
  /// The smoothed belief, given the filtered one at the same point of the record.
  Components smoothed(const Components& filtered) const;

 private:
  /// The components as functions of the smoothed z.
  Table composed(const Table& components) const;
  void pool(const Link& link);
  void unmerge(const Link& link);

  const Rule& rule_;
  std::vector<double> weights_;
  /// The mean of z, and then its covariance.
  Table normals_;
};

/// Draws paths along the same links, each a component and a value of its z.
class BackwardPaths {
 public:
  BackwardPaths(const Rule& rule, const Components& last, Index count, RandomDraws& random);

  void undo(const Link& link);
  /// One a row.
  Matrix states(const Components& filtered) const { return evaluated(filtered.table); }

 private:
  /// Of each path in its own component.
  Matrix evaluated(const Table& components) const;
  /// The paths in each component.
  std::vector<std::vector<Index>> by_component(Index count) const;
  void unmerge(const Link& link);

  const Rule& rule_;
  RandomDraws& random_;
  std::vector<Index> components_;
  Matrix z_;
};

}  // namespace driftwell::mixture
