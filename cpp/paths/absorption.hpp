/// A step beside a wall at which the noise vanishes like a power of the distance, and which absorbs.
///
/// With the variance v (d / a)^p at a distance d, and nu = 1 / (2 - p), the process L = (2 nu d)^2 / variance is a
/// squared Bessel process. A step of h absorbs it if L < 2 h G, where G ~ Gamma(nu), and otherwise takes it to
/// (sqrt(L - 2 h G) + w1)^2 + w2^2, where w1, w2 ~ N(0, h) (Makarov and Glew, 2010). That keeps the mean, and gives the
/// chance of extinction, which any step with Gaussian noise misses by a few steps' worth of it.
#pragma once

#include "tape/graph.hpp"

namespace driftwell {

struct RootStep {
  Expr power, h;
  /// The distance from the wall, and the noise's variance there.
  Expr distance, variance;
  /// w1, w2, and h times a standard exponential draw.
  Expr inward, across, hazard;
};

/// The distance after the noise alone has acted on a path at `from`. It is zero if the path was absorbed.
Expr distance_after(const RootStep& step, Expr from);

}  // namespace driftwell
