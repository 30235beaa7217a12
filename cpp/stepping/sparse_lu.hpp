#pragma once

#include <stdexcept>

#include "tape/calculus.hpp"

namespace driftwell {

struct TooDense : std::invalid_argument {
  TooDense()
      : std::invalid_argument(
            "The Jacobian of the drift is too large and dense for implicit steps. Leave method out.") {}
};

/// The factors of shift I - J as expressions, so that every lane solves its own system and zeros cost nothing.
///
/// The order of elimination is fixed beforehand, by approximate minimum degree, and there is no pivoting. A step that
/// meets a small pivot fails its error test, and a shorter one has a larger shift.
class SparseLu {
 public:
  /// Each is a node of a graph, and takes about a hundred bytes until that is compiled.
  static constexpr Index kMostOperations = 3'000'000;

  /// None if it would take more operations than that.
  static std::optional<SparseLu> of(const std::vector<Gradient>& jacobian, Expr shift);

  Exprs solve(const Exprs& right) const;

 private:
  /// The state that is eliminated at each turn. The factors are numbered by turns.
  std::vector<Index> order_;
  std::vector<Gradient> lower_, upper_;
  Exprs inverse_pivots_;
};

/// For each state, sqrt(sum_j |J_ij J_ji|): how fast it turns or relaxes, in any units.
Exprs rates_of(const std::vector<Gradient>& jacobian, Graph& graph);

}  // namespace driftwell
