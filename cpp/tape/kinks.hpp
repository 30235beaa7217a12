/// Where operations are not smooth. This is the only table of that: breakpoints, sliding, Taylor series and the test of
/// smoothness all read it.
#pragma once

#include "tape/graph.hpp"

namespace driftwell {

/// Of an operation on (a, b).
enum class Seam {
  none,
  /// At a = 0, and at a = b.
  zero,
  tie,
  /// Where a is whole, half way between whole numbers, and a whole multiple of b.
  whole,
  half,
  multiple,
  /// On isolated points, or wherever the operand that it chooses by is.
  elsewhere,
};

struct Kink {
  Seam seam = Seam::none;
  /// Whether the value jumps there, or only the slope.
  bool jumps = false;
};

constexpr Kink kink_of(Op op) {
  using enum Op;
  // clang-format off
  switch (op) {
    case absolute: return {Seam::zero, false};
    case sign: return {Seam::zero, true};
    case minimum: case maximum: return {Seam::tie, false};
    case less: case less_equal: return {Seam::tie, true};
    case floor: case ceil: return {Seam::whole, true};
    case rint: return {Seam::half, true};
    case remainder: return {Seam::multiple, true};
    case equal: case not_equal: case where: return {Seam::elsewhere, true};
    default: return {};
  }
  // clang-format on
}

/// Whether an operation is linear between its kinks and jumps. Every one that has any is.
constexpr bool is_piecewise_linear(Op op) {
  return op == Op::add || op == Op::subtract || op == Op::negative || kink_of(op).seam != Seam::none;
}

/// Whether its slope can be infinite where its value is finite, as that of a root is at zero.
constexpr bool is_steep(Op op) {
  using enum Op;
  return op == sqrt || op == cbrt || op == power || op == hypot || op == arcsin || op == arccos || op == arccosh ||
         op == arctan2;
}

/// Whether it can be finite at an infinite argument, as an exponential is on the left.
constexpr bool has_flat_tail(Op op) {
  using enum Op;
  return op == exp || op == expm1 || op == tanh || op == arctan || op == erf || op == erfc || op == power;
}

/// Whether the value of the single operation `y` can jump, as that of a table does at a knot that repeats.
bool may_jump(Expr y);

/// A value that is constant while the single operation `y` stays on one smooth piece, if it has several.
std::optional<Expr> piece_of(Expr y);

/// For each kink and jump that `values` pass through, a function that is zero there and changes sign.
Exprs switches(const Exprs& values);

}  // namespace driftwell
