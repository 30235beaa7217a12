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
/// That last wall absorbs, and clipping would favour survival. So within reach of it a step of weak order 2 takes the
/// noise across the wall from its law there (absorption.hpp).
#pragma once

#include <functional>

#include "model/system.hpp"

namespace driftwell {

class Walls {
 public:
  explicit Walls(Terms& terms);

  /// How many normals a step of weak order 2 draws for the walls: two for the bridge at each one where noise may be
  /// alive or be absorbed, and a third where it may be absorbed.
  Index draws() const { return draws_; }

  /// The state after a step of h from x to `next`, which ends at `time`. With no `draws`, an overshoot is mirrored.
  Exprs returned(const Exprs& x, const Exprs& next, Expr time, Expr h, const Exprs& increments,
                 const Exprs& draws) const;
  /// For each noise, whether it may carry x to a wall that absorbs within a step of h.
  Exprs are_frozen(const Exprs& x, Expr time, Expr h) const;

  /// Whether a state that is kept past its bound must move others when it is shown.
  bool needs_showing() const;
  Exprs shown(const Exprs& state, Expr time) const;

  /// The draws of a whole step from x, given the increments and the draws of its halves.
  Exprs joined(const Exprs& x, Expr time, const Exprs (&increments)[2], const Exprs (&draws)[2]) const;

 private:
  struct Wall {
    Index state;
    double bound, sign;
    /// The place of its first draw, or -1.
    Index draw = -1;
    /// Whether a root lets the noise reach it and vanish there, and whether the drift may then leave the path on it.
    bool may_vanish = false, may_absorb = false;
    /// The power of the distance with which the variance vanishes.
    Expr power = {};
  };

  /// Expressions of the system's own state and time, at a point that is moved to `inside` of the wall.
  Exprs at_wall(const Exprs& values, const Wall& wall, const Exprs& point, Expr time, double inside = 0) const;
  Expr power_at(const Wall& wall) const;
  /// D n / (n' D n) at a point, or in the limit at the wall, but for the wall's own state.
  Gradient regression(const Wall& wall, const std::function<Exprs(const Exprs&)>& evaluate) const;
  Gradient direction(const Wall& wall, const Exprs& point, Expr time) const;
  /// How far those increments at x move towards the inside, over the noise's deviation there.
  Expr inward(const Wall& wall, const Exprs& x, Expr time, const Exprs& increments) const;
  /// Replaces the Gaussian move across a wall that absorbs, if x is within reach of it.
  void absorb(const Wall& wall, const Exprs& x, Exprs& next, Expr time, Expr h, const Exprs& increments,
              const Exprs& draws) const;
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
  Index draws_ = 0;
  std::vector<Gradient> rows_;
  /// For each bounded state, its own entry of D and the others in its column.
  std::map<Index, std::pair<Expr, Gradient>> columns_;
};

}  // namespace driftwell
