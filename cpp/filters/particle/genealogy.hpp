#pragma once

#include <deque>

#include "filters/filter.hpp"
#include "filters/random_draws.hpp"

namespace driftwell {

/// The particles of every row and whom they descend from, for drawing whole paths.
///
/// Tracing the last particles back is exact, but soon leaves one ancestor. The past hangs only on the present state, so
/// once the ancestors are few, each path goes on through the ancestry of a near neighbour. What separates the two is
/// carried back by linear regression, so that the path has no seam. That needs no transition density.
class Genealogy {
 public:
  using Parents = std::vector<std::int32_t>;

  /// A model with draws may have states that are whole numbers, which no regression may move.
  explicit Genealogy(std::shared_ptr<const System> system) : system_(std::move(system)) {}

  /// `parents` indexes the previous row's particles, and is empty if they were not resampled. They may then have got
  /// `jitters`. `moved` has the points before a sharp row jittered them again, if it did.
  void add(const Matrix& points, const Vector& weights, Parents parents, Matrix jitters, Matrix moved);
  void forget_row() { rows_.pop_front(); }
  void smooth(std::span<const Report> reports, const Sizes& sizes, std::uint64_t seed, Pacer& pacer);

 private:
  struct Generation {
    Matrix points;
    Vector weights;
    Parents parents;
    Matrix jitters, moved;
    /// Found when they are first needed: the regression of the parents on these, and the points by neighbourhood.
    Matrix gain = {};
    Parents sorted = {};
  };

  const Matrix& gain(Index row);
  /// Replaces each of `places` by a draw from its neighbourhood.
  void hop(Generation& generation, std::vector<Index>& places, RandomDraws& random) const;

  std::shared_ptr<const System> system_;
  std::deque<Generation> rows_;
};

}  // namespace driftwell
