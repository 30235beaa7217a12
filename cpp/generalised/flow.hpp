/// Functions of the state in generalised coordinates: the time derivatives of g(x(t)), given those of x.
#pragma once

#include "tape/calculus.hpp"
#include "tape/taylor.hpp"

namespace driftwell {

/// `exact` is the paper's Definition 1.1.2. `local` drops g's second and higher derivatives, as in its (1.10).
enum class Flow { local, exact };

/// Entry k holds the kth time derivatives of some quantities.
using Motion = std::vector<Exprs>;

/// The time derivatives of `values`, one order at a time.
class GeneralisedFlow {
 public:
  /// `variables` are the graph's own variables. Whatever else the values depend on is constant in time.
  GeneralisedFlow(const Exprs& values, const Exprs& variables, Flow flow);

  /// Takes the variables' derivatives of the next order, 1 at first, and returns those of the values.
  Exprs next(const Exprs& derivatives);

 private:
  Exprs values_, variables_;
  std::optional<Taylor> taylor_;
  double order_ = 0, factorial_ = 1;
};

/// Adds time as a last variable, which moves at unit speed.
Motion with_time(Motion motion, Expr time);

/// Orders 0 to count - 1 of `values`. `motion[0]` holds the variables; derivatives beyond its last are zero.
Motion generalised(const Exprs& values, const Motion& motion, Index count, Flow flow);

/// The Jacobian of `generalised` in the first `columns` variables and their derivatives, with rows and columns stacked
/// order by order. With J the Jacobian of the values, block (i, k) is binomial(i, k) J^(i-k) for the exact flow. For
/// the local one it is J on the diagonal alone, as in (3.28): that approximation drops J's own dependence on x.
std::vector<Gradient> generalised_jacobian(const Exprs& values, const Motion& motion, Index count, Flow flow,
                                           Index columns);

/// The zigzag (3.1): solves x^(k+1) = drift^(k) + noise[k] for one order more than `noise` has, starting from `x`.
Motion zigzag(const Exprs& drift, const Exprs& x, Expr time, const Motion& noise, Flow flow);

/// Order by order.
Exprs stacked(const Motion& motion);

}  // namespace driftwell
