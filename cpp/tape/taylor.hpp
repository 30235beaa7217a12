/// Taylor arithmetic, as new expressions in the same graph.
#pragma once

#include "tape/graph.hpp"

namespace driftwell {

/// The Taylor coefficients of `values` as `variables` move along a curve, one order at a time, so that the curve's next
/// coefficient may depend on the results so far (as that of a solution of x' = f(x) does).
///
/// Coefficients are normalised: number k is the kth derivative over k!. An operation y(a) has y' = slope a', so
///   y_k = (1/k) sum_j j a_j slope_(k-j),
/// with the slope taken from `chain_rule`. Slopes are expressions with series of their own, and they close on
/// themselves (sin and cos), so N orders cost O(N^2). Only polygamma, whose slope is always new, costs O(N^3).
/// At a kink, the series follows the branch that the value takes.
class Taylor {
 public:
  /// Order 0 of the curve is `variables` itself, and that of the results is `values`.
  Taylor(const Exprs& values, const Exprs& variables);

  /// Takes the variables' coefficients of the next order, 1 at first, and returns those of the values.
  Exprs next(const Exprs& coefficients);

 private:
  Expr coefficient(Expr node, Index k);
  Expr compute(Expr node, Index k);
  Expr product(Expr a, Expr b, Index k);
  Expr through_slopes(Expr node, Index k);
  void extend_call(NodeId call);

  Exprs values_, variables_;
  std::vector<NodeId> nodes_;
  Index order_ = 0;
  /// From order 1 on.
  std::unordered_map<NodeId, Exprs> series_;
  /// The newest coefficients of each call's results.
  std::unordered_map<NodeId, Exprs> called_;
};

}  // namespace driftwell
