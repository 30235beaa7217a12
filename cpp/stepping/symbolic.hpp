/// One Runge-Kutta step as expressions, which a solver compiles into its own tape.
#pragma once

#include <functional>

#include "stepping/tableaus.hpp"
#include "tape/graph.hpp"

namespace driftwell {

class SymbolicStep {
 public:
  /// `slope(state, time)` times `scale` is the change over a whole step at that slope. So `scale` is h for a rate, and
  /// 1 where noise gives the change itself.
  SymbolicStep(const Tableau& tableau, const Exprs& x, Expr t, Expr h, Expr scale,
               const std::function<Exprs(const Exprs&, Expr)>& slope)
      : tableau_(tableau), x_(x), scale_(scale) {
    for (int stage = 0; stage < tableau.stages; ++stage)
      slopes_.push_back(slope(x + change(tableau.rows[stage]), t + tableau.node(stage) * h));
  }

  Exprs result() const { return x_ + change(tableau_.result()); }
  Exprs error() const { return change(tableau_.error); }

 private:
  /// The first weight is taken out, so that the state is rounded once and equal weights cost no multiplication.
  Exprs change(const Weights& weights) const {
    Exprs sum(x_.size(), scale_.graph->zero());
    double first = 0;
    for (std::size_t k = 0; k < slopes_.size(); ++k) {
      if (first == 0) first = weights[k];
      if (weights[k] != 0) sum = sum + weights[k] / first * slopes_[k];
    }
    return (first * scale_) * sum;
  }

  const Tableau& tableau_;
  Exprs x_;
  Expr scale_;
  std::vector<Exprs> slopes_;
};

}  // namespace driftwell
