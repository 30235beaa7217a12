#pragma once

#include <mutex>

#include "tape/graph.hpp"

namespace driftwell {

/// Linear interpolation in a table, as one look-up. It is constant beyond the ends.
class Table : public Routine {
 public:
  enum Result { value, slope, piece, from_nearest_knot, kResults };

  /// The knots may repeat, but not fall.
  Table(std::vector<double> knots, std::vector<double> values);

  const std::vector<double> knots, values;

  Index results() const override { return kResults; }
  bool is_linear() const override { return false; }
  double cost() const override { return 20; }
  void run(const double* in, double* out, Index width, Index live) const override;
  Exprs apply(const Exprs& at) const override { return at[0].graph->call(shared_from_this(), at); }
  Exprs tangent(const Exprs& at, const Exprs& direction) const override;

  /// For an argument from `low` to `high`: the least and the most of the value, the slope and the piece, in pairs.
  Exprs ranges(Expr low, Expr high) const;

  /// The number of knots up to x.
  Index piece_at(double x) const;
  double value_at(double x, Index piece) const;
  /// Of each piece.
  std::vector<double> slopes;

 private:
  /// One routine serves all the calls of `ranges`.
  mutable std::weak_ptr<const Routine> ranges_;
  mutable std::mutex lock_;
};

}  // namespace driftwell
