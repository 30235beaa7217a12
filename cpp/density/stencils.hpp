/// The differences behind the fluxes. Face f of an axis lies between cells f - 1 and f.
#pragma once

#include "density/grid.hpp"

namespace driftwell::density {

/// How many cells a flux reads on each side of its face.
inline constexpr int kReach = 4;
using Weights = std::array<double, kReach>;

/// Central weights by the number of cells that they reach, so of order 0 (nothing) to 8. Differences of the face
/// weights across a cell give the usual first and second derivatives (Shu and Osher's conservative form).
inline constexpr Weights kFaceValue[] = {
    {}, {1. / 2}, {7. / 12, -1. / 12}, {37. / 60, -8. / 60, 1. / 60}, {533. / 840, -139. / 840, 29. / 840, -3. / 840}};
inline constexpr Weights kFaceSlope[] = {{},
                                         {1},
                                         {15. / 12, -1. / 12},
                                         {245. / 180, -25. / 180, 2. / 180},
                                         {7175. / 5040, -889. / 5040, 119. / 5040, -9. / 5040}};
/// In a wall's own cell the outer neighbour is the cell itself, which makes the first entry one-sided.
inline constexpr Weights kCellSlope[] = {
    {1}, {1. / 2}, {2. / 3, -1. / 12}, {3. / 4, -3. / 20, 1. / 60}, {4. / 5, -1. / 5, 4. / 105, -1. / 280}};

/// The order tapers towards a wall, so that no stencil looks beyond it.
inline int face_reach(const Axis& axis, Index face, int most = kReach) {
  return axis.is_periodic() ? most : int(std::clamp<Index>(std::min(face, axis.cells - face), 0, most));
}
inline int cell_reach(const Axis& axis, Index cell, int most = kReach) {
  return axis.is_periodic() ? most : int(std::clamp<Index>(std::min(cell, axis.cells - 1 - cell), 0, most));
}

/// The numerical diffusion near a wall. It is zero unless the drift outweighs the real one twelve times.
inline double wall_damping(double a, double d) { return 0.25 * std::max(std::abs(a) - 12 * d, 0.0); }

/// What is left of the diffusion `d` in an exponentially fitted flux beside upwinded drift `a`: d B(|a| / d) with
/// Bernoulli's function in Patankar's polynomial form. It is never negative.
template <class V>
DRIFTWELL_INLINE V fitted_diffusion(V a, V d) {
  const V x = xsimd::max(V(0.0), d - 0.1 * xsimd::abs(a)) / xsimd::max(d, V(kNegligible));
  return d * x * (x * x) * (x * x);
}

/// The share of a wall's cell that it absorbs in unit time. The density is zero half a cell away.
template <class V>
DRIFTWELL_INLINE V escape_rate(V outward_drift, V d) {
  return xsimd::max(outward_drift, V(0.0)) + fitted_diffusion(outward_drift, V(2.0 * d));
}

/// The rates at which the three-point, exponentially fitted flux moves mass up and down through a face.
template <class V>
DRIFTWELL_INLINE std::array<V, 2> exchange_rates(V a_below, V a_above, V d_below, V d_above) {
  const V a = 0.5 * (a_below + a_above), zero = 0.0;
  return {xsimd::max(a, zero) + fitted_diffusion(a, d_below), xsimd::max(V(-a), zero) + fitted_diffusion(a, d_above)};
}

DRIFTWELL_INLINE Batch minmod(Batch a, Batch b) {
  return xsimd::max(xsimd::min(a, b), xsimd::min(xsimd::max(a, b), Batch(0.0)));
}

/// The value between c and d as seen from c's side: fifth order where smooth, and without new extrema at a jump
/// (MP5; Suresh and Huynh, 1997).
inline Batch monotone_value(Batch a, Batch b, Batch c, Batch d, Batch e) {
  using xsimd::max, xsimd::min;
  const Batch smooth = (2.0 * a - 13.0 * b + 47.0 * c + 27.0 * d - 3.0 * e) * (1. / 60);
  const Batch before = a - 2.0 * b + c, here = b - 2.0 * c + d, after = c - 2.0 * d + e;
  const auto curvature = [](Batch x, Batch y) { return minmod(minmod(4.0 * x - y, 4.0 * y - x), minmod(x, y)); };
  const Batch steep = c + 2.0 * (c - b), middle = 0.5 * (c + d - curvature(here, after));
  const Batch bent = c + 0.5 * (c - b) + (4. / 3) * curvature(before, here);
  const Batch low = max(min(min(c, d), middle), min(min(c, steep), bent));
  const Batch high = min(max(max(c, d), middle), max(max(c, steep), bent));
  return min(max(smooth, low), high);
}

}  // namespace driftwell::density
