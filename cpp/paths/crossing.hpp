/// Finds where a smooth path's stop function s first reaches zero from below, by choosing the steps that it takes.
#pragma once

#include <algorithm>

#include "core/simd.hpp"

namespace driftwell {

/// What to do with a step that is accurate.
struct Crossing {
  enum { pass, retry, stop } action = pass;
  /// As a share of the step: the length to try instead, or the place to stop.
  double fraction = 1;
  /// As a share of the step, the longest that the step after the next should be.
  double then = kInfinity;
};

/// `bulge` is how far s strays from the chord from `before` to `after`, scaled to the middle of the
/// step. `resolution` is the share of the step that counts as no time at all.
///
/// A step that may hide a zero is halved until it cannot. One that crosses is replaced by a step to just short of the
/// zero and a short one over it; each such round squares the uncertainty.
inline Crossing locate_crossing(double before, double after, double bulge, double resolution) {
  // A stop may be undefined just past its zero.
  if (std::isnan(after)) return before < 0 && resolution < 1 ? Crossing{Crossing::retry, 0.5, 0.5} : Crossing{};
  const double margin = 1.5 * bulge, rise = std::abs(after - before);
  const bool near = std::max(before, after) + margin >= 0 && std::min(before, after) - margin < 0;
  // A kink near the end of a step bulges little, so a step that ends close below zero is not passed as monotonic.
  const bool may_hide = 4 * margin > rise || (before < 0 && after < 0);
  if (near && may_hide && resolution < 1) return {Crossing::retry, 0.5, 0.5};
  if (!(before < 0 && after >= 0)) return {};
  const double zero = -before / rise, uncertainty = margin / rise;
  if (uncertainty <= resolution || resolution >= 1) return {Crossing::stop, zero};
  const double reach = std::max(uncertainty, 1e-3);
  return zero > 2 * reach ? Crossing{Crossing::retry, zero - reach, 2 * reach}
                          : Crossing{Crossing::retry, zero + reach, 1};
}

}  // namespace driftwell
