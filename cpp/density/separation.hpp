#pragma once

#include "tape/graph.hpp"

namespace driftwell::density {

/// One term of a sum of products: `own` is free of z, and `other` is free of x.
struct Separated {
  Expr own, other;
};

/// Rewrites f(x, z) as a short sum of products, if its graph shows one. Sums, products, whole powers, division by a
/// product, and sines and cosines of a sum are expanded.
std::optional<std::vector<Separated>> separate(Expr f, const Exprs& x, const Exprs& z);

}  // namespace driftwell::density
