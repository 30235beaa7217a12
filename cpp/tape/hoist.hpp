#pragma once

#include "tape/function.hpp"

namespace driftwell {

/// A function in two parts, so that what depends on fixed arguments alone is computed once, outside every solver.
struct Hoisted {
  /// Of the same arguments: the largest terms that need only the fixed ones, which are called its coefficients.
  Function head;
  /// The function itself, which takes the coefficients as `params` and no longer reads the fixed arguments.
  Function tail;
  /// For each coefficient, whether it is an exponent or a condition. Some values of those give a simpler graph.
  std::vector<bool> decides;
};

Hoisted hoist(const Function& function, const std::vector<bool>& fixed);

}  // namespace driftwell
