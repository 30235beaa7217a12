#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

inline constexpr double kMostSteps = 1e12;

/// The times that steps must land on. The known inputs are constant from each knot to the next.
struct Timeline {
  std::span<const double> knots;
  /// The row of the results that belongs to each knot, or -1.
  std::span<const std::int64_t> rows;
  /// One row a knot.
  ConstRowMatrixMap inputs;
  /// How many knots have a row.
  Index saved;
  /// Keeps those arrays alive. They can be as long as the results, so they are not copied.
  std::shared_ptr<const void> owner;
  /// The events that are due, as (knot, event) in rising order. A row sees the state after those of its knot.
  std::vector<std::pair<Index, Index>> due = {};

  auto due_at(Index knot) const { return std::ranges::equal_range(due, knot, {}, &std::pair<Index, Index>::first); }

  Index size() const { return std::ssize(knots); }
  double span() const { return knots.back() - knots.front(); }
  const double* inputs_at(Index knot) const { return inputs.data() + knot * inputs.cols(); }
};

/// How many equal steps of at most `largest` cover `span`. A count within rounding of a whole number is that number.
inline Index step_count(double span, double largest) {
  if (span <= largest * (1 + 1e-6)) return span > 0;
  const double exact = span / largest, whole = std::round(exact);
  return Index(std::abs(exact - whole) <= 1e-6 * whole ? whole : std::ceil(exact));
}

/// Whether two intervals differ by no more than the rounding of the times that they were taken from.
inline bool same_interval(double a, double b, double time) {
  return std::abs(a - b) <= std::min(4 * kEpsilon * (std::abs(time) + a), 1e-6 * a);
}

}  // namespace driftwell
