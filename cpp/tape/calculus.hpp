/// Exact derivatives, as new expressions in the same graph.
#pragma once

#include <functional>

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

/// The entries of a sparse matrix, and where they go.
struct SparseEntries {
  explicit SparseEntries(const std::vector<Gradient>& matrix) {
    for (Index row = 0; row < std::ssize(matrix); ++row) {
      for (const auto& [column, value] : matrix[row]) {
        values.push_back(value);
        places.emplace_back(row, column);
      }
    }
  }

  Exprs values;
  std::vector<std::pair<Index, Index>> places;
};

/// The same entries by column, each with its row.
std::vector<Gradient> transposed(const std::vector<Gradient>& rows, Index columns);
Exprs times(const std::vector<Gradient>& rows, const Exprs& vector);

/// `values` with each node for which `change` gives something replaced by that. It costs only as much as those values,
/// however large their graph.
Exprs replaced(const Exprs& values, const std::function<std::optional<Expr>(Expr)>& change);

std::vector<Gradient> sparse_jacobian(const Exprs& values, const Exprs& variables);
/// Row by row.
Exprs jacobian(const Exprs& values, const Exprs& variables);

/// In rising order of generality. `smooth` is nonlinear without kinks, jumps or hidden code.
enum class Dependence { none, affine, smooth, general };

std::vector<Dependence> dependence_of_each(const Exprs& values, const Exprs& variables);
Dependence dependence(const Exprs& values, const Exprs& variables);
/// For each value, the variables that it uses in any way, in rising order.
std::vector<std::vector<Index>> variables_of_each(const Exprs& values, const Exprs& variables);
/// Whether any of the values may jump as the variables move, other than at isolated points. A derivative does not
/// see that.
bool may_jump(const Exprs& values, const Exprs& variables);

}  // namespace driftwell
