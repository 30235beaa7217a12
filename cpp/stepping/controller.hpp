/// The rule by which every adaptive solver sizes its steps (Hairer, Norsett and Wanner, 1993, section II.4):
///   next = 0.85 h error^(-1 / order),
/// where `error` is that of the last step over what was allowed.
#pragma once

#include "core/simd.hpp"

namespace driftwell {

/// What a step came to.
template <class V>
struct StepError {
  /// Over what is allowed, so a step is accurate up to 1. NaN counts as infinite.
  V ratio;
  /// The power of the step in it.
  double order;
};

/// The clock and the step of one solution if `V` is double, or of each lane if it is Batch.
template <class V>
struct Controller {
  using Truth = decltype(V() > V());

  /// Aims a little short, since a rejected step costs more than a short one.
  static constexpr double kSafety = 0.85;
  /// An estimate is trusted only so far from the step that it was made on.
  static constexpr double kMostGrowth = 6, kMostShrinking = 0.15;
  /// No simple ratio to those, or rounding would decide ties and a result would hang on the units.
  static constexpr double kWellShort = 2.03;

  /// The step that the errors so far call for. It carries over from one interval to the next.
  V proposal = kInfinity;
  /// The step under way: where in its interval it starts, its length, and how many such would reach the end.
  V elapsed = 0.0, h = 0.0, count = 0.0;

  /// Cuts what is left of `length` into equal steps of at most `longest`. A lane that is there, or is not `running`,
  /// gets a step of zero. A count within rounding of a whole number is that number.
  Truth divide(double length, V longest, Truth running) {
    const V left = length - elapsed, exact = left / longest;
    const Truth active = (left > 0.0) & running;
    count = xsimd::max(xsimd::ceil(exact - xsimd::min(1e-6 * exact, V(0.5))), V(1.0));
    h = xsimd::select(active, left / count, V(0.0));
    return active;
  }

  /// The factor on a step that had that error.
  static DRIFTWELL_INLINE V factor(const StepError<V>& error) {
    using std::pow, std::sqrt;
    const V root = error.order == 8   ? sqrt(sqrt(sqrt(error.ratio)))
                   : error.order == 2 ? sqrt(error.ratio)
                                      : pow(error.ratio, V(1 / error.order));
    return xsimd::select(root == root, xsimd::clip(kSafety / root, V(kMostShrinking), V(kMostGrowth)),
                         V(kMostShrinking));
  }

  /// Proposes the next step, and returns whether this one was accurate.
  Truth adapt(const StepError<V>& error) {
    const V next = h * factor(error);
    // A step that was cut well short, to land on a time, says nothing against the length that was wanted.
    const Truth stands = (h == 0.0) | ((next >= h) & (next < proposal) & (kWellShort * h < proposal));
    proposal = xsimd::select(stands, proposal, next);
    return (h > 0.0) & (error.ratio <= 1.0);
  }

  void advance(double length, Truth accepted) {
    elapsed = xsimd::select(accepted, xsimd::select(count == 1.0, V(length), elapsed + h), elapsed);
  }
};

/// Splits a tolerance among the steps of a run. Half goes by their length and half by their number, so that a short,
/// violent start does not need a more than proportionate accuracy.
struct Budget {
  double tol, span;
  /// The steps taken so far.
  double spent = 0;

  double allowed(double h) const {
    return std::max(1e-15, 0.5 * tol * (h / span + 20 / ((spent + 21) * (spent + 21))));
  }
};

}  // namespace driftwell
