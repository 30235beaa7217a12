/// Exact derivatives, as new expressions in the same graph.
#pragma once

#include "tape/graph.hpp"

namespace driftwell {

/// The derivative of the single operation `node`, given those of its operands. This is the only table of rules:
/// Jacobians and Taylor series are both built on it.
Expr chain_rule(Expr node, Expr da, Expr db, Expr dc);

/// The derivative of `values` as `variables` move along `direction`.
Exprs directional_derivative(const Exprs& values, const Exprs& variables, const Exprs& direction);

struct Partial {
  Index column;
  Expr value;
};
/// The entries that are not structurally zero, by rising column.
using Gradient = std::vector<Partial>;

std::vector<Gradient> sparse_jacobian(const Exprs& values, const Exprs& variables);
/// Row by row.
Exprs jacobian(const Exprs& values, const Exprs& variables);

/// In rising order of generality. `smooth` is nonlinear without kinks, jumps or hidden code.
enum class Dependence { none, affine, smooth, general };

std::vector<Dependence> dependence_of_each(const Exprs& values, const Exprs& variables);
Dependence dependence(const Exprs& values, const Exprs& variables);

}  // namespace driftwell
