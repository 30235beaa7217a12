/// A step and its two halves on one Brownian path. Their difference measures the step's error.
#pragma once

#include "paths/steps.hpp"

namespace driftwell {

/// `normals` holds those of two steps, each of variance h.
inline Exprs two_half_steps(Terms& terms, Method method, const Exprs& x, Expr t, Expr h, const Exprs& normals) {
  const Index count = std::ssize(normals) / 2;
  const Exprs scaled = std::sqrt(0.5) * normals;
  const Expr half = 0.5 * h;
  return step(terms, method, step(terms, method, x, t, half, slice(scaled, 0, count)), t + half, half,
              slice(scaled, count, count));
}

/// The normals of the whole step, from those given to `two_half_steps`.
inline Exprs joined_normals(const Terms& terms, const Exprs& normals) {
  const Index count = std::ssize(normals) / 2, noises = terms.noises();
  const Exprs early = slice(normals, 0, count), late = slice(normals, count, count);
  Exprs whole = std::sqrt(0.5) * (early + late);
  for (Index k = noises; k < count; ++k)
    whole[k] = 0.5 * whole[k] + std::sqrt(0.375) * (early[k - noises] - late[k - noises]);
  return whole;
}

}  // namespace driftwell
