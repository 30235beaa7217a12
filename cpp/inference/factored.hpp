/// A Gaussian belief as expressions, so that a whole row of a small Kalman filter becomes one graph.
///
/// The covariance is the sum of weight * column column'. That needs no square roots, and keeps their accuracy under
/// vague priors and exact observations (Thornton and Bierman, 1977). Entries that are always zero cost nothing.
#pragma once

#include "model/system.hpp"

namespace driftwell {

struct Factored {
  struct Column {
    Exprs entries;
    Expr weight;
  };
  Exprs mean;
  std::vector<Column> columns;

  /// From `packed`, for `size` states. A certain belief has no columns.
  static Factored unpacked(const Exprs& values, Index size, bool is_certain);
  static Index packed_size(Index size, bool is_certain) { return size + (is_certain ? 0 : size * (size + 1) / 2); }
  /// The mean, and then L and D of the covariance L D L'.
  Exprs packed(bool is_certain) const;

  /// Adds independent noise G w, where w has that variance and G has a sparse row for each of the first entries.
  void add_noise(const std::vector<Gradient>& rows, Index noises, Expr variance);
  /// The law of `values`, which are expressions of the terms' state. If they are not affine it is that of their
  /// linearisation, or else of central differences (Norgaard, Poulsen and Ravn, 2000).
  Factored mapped(Terms& terms, const Exprs& values, bool linearised) const;

  struct Innovation {
    /// They are 1 and 0 for an entry that is missing.
    Expr variance, square, is_seen;
  };
  /// Conditions on the first entry's being `value`, unless that is NaN, and drops it.
  Innovation observe_first(Expr value);

 private:
  /// The variance of the first entry, and the regression of the others on it.
  Column first_column() const;
  /// Takes `slopes` times the first entry from the others, and drops it.
  void eliminate_first(const Exprs& slopes);
  Factored triangular() const;
};

}  // namespace driftwell
