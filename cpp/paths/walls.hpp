/// What becomes of a step past a bound.
///
/// It is pushed back along D n / (n' D n), where D = G G' at the wall and n is its normal. That lets no flux through,
/// and it lies in the span of the noise, so totals that the noise keeps are kept. How far depends on the wall:
///
///   the noise is alive                         as far as the path within the step went past it, or twice the overshoot
///   it vanishes, and the drift points back in  not at all: clipping would add mass to a square-root diffusion at
///                                              every touch, so the state stays past the bound until the drift returns
///                                              it
///   otherwise                                  to the wall
///
/// That last wall absorbs, and clipping would favour survival. So within reach of it a step of weak order 2 freezes its
/// noise, and is absorbed if the bridge touches. A stopped Brownian motion keeps its mean exactly.
#pragma once

#include <functional>

#include "model/system.hpp"

namespace driftwell {

class Walls {
 public:
  explicit Walls(Terms& terms);

  /// How many walls need the bridge, since noise may be alive there or be absorbed.
  Index live() const { return std::ssize(live_); }

  /// The state after a step of h from x to `next`, which ends at `time`. `hazards` holds h times a standard exponential
  /// draw for each live wall, which gives the depth of the Brownian bridge. With none, an overshoot is mirrored.
  Exprs returned(const Exprs& x, const Exprs& next, Expr time, Expr h, const Exprs& hazards = {}) const;
  /// For each noise, whether it may carry x to a wall that absorbs within a step of h.
  Exprs are_frozen(const Exprs& x, Expr time, Expr h) const;

  /// Whether a state that is kept past its bound must move others when it is shown.
  bool needs_showing() const;
  Exprs shown(const Exprs& state, Expr time) const;

  /// For each live wall, how far those increments at x move towards the inside, over the noise's deviation there.
  Exprs inward(const Exprs& x, Expr time, const Exprs& increments) const;

 private:
  struct Wall {
    Index state;
    double bound, sign;
    /// Its place among the live ones, or -1.
    Index live = -1;
    bool may_absorb = false;
  };

  /// Expressions of the system's own state and time, at a point that is moved to `inside` of the wall.
  Exprs at_wall(const Exprs& values, const Wall& wall, const Exprs& point, Expr time, double inside = 0) const;
  /// D n / (n' D n), but for the wall's own state.
  Gradient direction(const Wall& wall, const Exprs& point, Expr time) const;
  /// Of the noise across the wall, at the place on it that a push from `point` would reach.
  Expr variance_at(const Wall& wall, const Exprs& point, Expr time) const;
  /// The variance across a wall that absorbs and is within reach of x, and otherwise zero.
  Expr absorbing_variance(const Wall& wall, const Exprs& x, Expr time, Expr h) const;
  Exprs shown(const Exprs& state, Expr time, int rounds) const;
  /// Pushes the state by `depth(wall's number, distance inside, round)`, in rounds, since a push may cross another
  /// wall.
  Exprs pushed(Exprs state, Expr time, int rounds, const std::function<Expr(std::size_t, Expr, int)>& depth) const;

  Terms& terms_;
  std::vector<Wall> walls_;
  std::vector<std::size_t> live_;
  std::vector<Gradient> rows_;
  /// For each bounded state, its own entry of D and the others in its column.
  std::map<Index, std::pair<Expr, Gradient>> columns_;
};

}  // namespace driftwell
