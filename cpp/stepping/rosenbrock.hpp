/// Rodas4 (Hairer and Wanner, 1996, section VI.4): a Rosenbrock method of order 4 that is L-stable and stiffly
/// accurate. Each stage solves one linear system with the same matrix, so there is no iteration and every lane does the
/// same work:
///   (I / (gamma h) - J) k_i = f(x + sum_j a_ij k_j) + sum_j c_ij k_j / h + d_i h df/dt.
#pragma once

#include <functional>

#include "stepping/sparse_lu.hpp"

namespace driftwell {

struct RosenbrockStep {
  /// The shares of the step at which the stages lie. The last two stages share the last.
  static constexpr std::array<double, 5> kNodes{0, 0.386, 0.21, 0.63, 1};
  static constexpr int kErrorOrder = 4;

  Exprs next, error;
  /// Of the method's own cubic through the step, times h. Slopes from the drift would be swamped by stiff modes.
  Exprs first_slope, last_slope;
  /// The largest of `rates_of`.
  Expr rate;
};

/// `drift(state, node)` gives the drift at that entry of `kNodes`, and `change` is its derivative in time at x, which
/// must be variables. None if the Jacobian is too large to factor.
std::optional<RosenbrockStep> rosenbrock_step(const Exprs& x, Expr h,
                                              const std::function<Exprs(const Exprs&, int)>& drift,
                                              const Exprs& change);

}  // namespace driftwell
