/// The exact step of a linear model as graphs, for lanes that differ in their parameters or their intervals.
///
/// Over h, dx = (A x + b) dt + G dW gives x <- x + E x + P b + N(0, Q), with E = exp(A h) - I. Taylor series give those
/// for a short step, and doubling then reaches h, as in core/transition.hpp. In discrete time, one period is the
/// series.
#pragma once

#include "inference/factored.hpp"

namespace driftwell {

class Discretisation {
 public:
  explicit Discretisation(Terms& terms);

  /// The entries of E, P and Q that can be other than zero are its coefficients.
  Index size() const { return size_; }
  /// Of the step: the coefficients, and then a bound on the rates. The step times that must be under `kLongest`.
  Function series() const;
  static constexpr double kLongest = 0.125;
  /// Of the coefficients as its state: those of twice the step.
  Function doubling() const;
  /// Whether those coefficients have forgotten the start, as a function of them as signals.
  Expr has_forgotten(const Exprs& coefficients) const;

  Factored predicted(const Factored& belief, const Exprs& coefficients) const;

 private:
  /// Square, and row by row.
  struct Matrices {
    Exprs change, integral, cov;
  };
  Exprs packed(const Matrices& matrices) const;
  Matrices unpacked(const Exprs& coefficients) const;
  Exprs product(const Exprs& a, const Exprs& b, bool transposes_b = false) const;

  Terms& terms_;
  const Index dim_;
  Exprs slopes_, offset_, diffusion_, identity_;
  /// For each of the three matrices, the places of its coefficients.
  std::array<std::vector<Index>, 3> places_;
  Index size_ = 0;
};

}  // namespace driftwell
