#pragma once

#include "paths/ensemble.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// Ends paths where s(x, t) reaches zero from below, also between steps.
///
/// Within a step, s is taken to be a Brownian bridge, which crosses with probability exp(-2 s0 s1 / variance). A path
/// draws one uniform, and stops when the product of its chances of not crossing falls below that. The time is then
/// drawn from the bridge's own law of first passage.
class Passage {
 public:
  /// Per lane: s before the step, s after it, and the variance that the noise gives s over it. A step that was
  /// reflected on the way to `next` has also been at `touched`. `roughness` is each signal's variance per unit time.
  static constexpr Index kRows = 3;
  static Exprs rows(Terms& terms, const Function& stop, const Exprs& next, const Exprs& touched, Expr h,
                    const Exprs& signals_before, const Exprs& signals_after, const Exprs& roughness);
  /// Gives s, then the state moved onto s = 0 the way the noise would most likely take it.
  static Tape landing(Terms& terms, const Function& stop);

  /// The nearest point at which `level` is zero, in the noise's own metric and to first order.
  static Exprs projected(Terms& terms, Expr level);
  /// When a bridge that crosses does so, as a share of the step, from its distances and three uniforms.
  static double crossing_fraction(double before, double after, double variance, const std::array<double, 3>& uniforms);
  /// A crossing less likely than exp(-2 x this) is ignored.
  static constexpr double kRemote = 14;

  Passage(const Tape& landing, const Ensemble& ensemble, Index width);

  void restart(Block& block, const double* states);
  /// Looks at the steps of a batch of lanes from `first`, which took the states of the `moved` ones from `before` to
  /// `after`.
  DRIFTWELL_INLINE void inspect(Block& block, Index knot, Index first, Mask moved, Batch time, Batch h,
                                const double* before, const double* after, const double* rows) {
    const Index width = block.width;
    const auto get = [&](const double* row) { return width == 1 ? Batch(*row) : load(row + first); };
    const Batch s0 = get(rows), s1 = get(rows + width), variance = get(rows + 2 * width);
    const Mask close =
        moved & (get(block.running.data()) > 0.0) & (s0 < 0.0) & (~(s1 < 0.0) | (s0 * s1 < kRemote * variance));
    if (xsimd::any(close)) cross(block, knot, first, close, time, h, before, after, {s0, s1, variance});
  }

 private:
  void cross(Block& block, Index knot, Index first, Mask close, Batch time, Batch h, const double* before,
             const double* after, const std::array<Batch, kRows>& rows);
  /// Returns s at the state in the landing machine.
  double land(const Block& block, Index lane, Index knot, double time);

  const Timeline& timeline_;
  std::uint64_t seed_;
  Index dim_;
  Machine landing_;
  /// The chance of not having crossed, over the path's uniform.
  Buffer margin_;
};

}  // namespace driftwell
