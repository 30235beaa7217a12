#pragma once

#include "core/simd.hpp"

namespace driftwell {

/// Decides for each lane whether its steps are explicit or implicit. It is asked only now and then.
class StiffnessSwitch {
 public:
  /// Attempts between two looks. An interval that takes fewer gains nothing from a switch.
  static constexpr Index kAttempts = 8;

  explicit StiffnessSwitch(Index width) : implicit(width), strikes_(width), patience_(width) {}

  /// 1 or 0 for each lane.
  Buffer implicit;

  void restart(bool is_implicit) {
    std::ranges::fill(implicit, double(is_implicit));
    std::ranges::fill(strikes_, 0.0);
    std::ranges::fill(patience_, 2.0);
  }

  /// `stiffness` is the step times the fastest rate of the drift, and `steps_left` how many such would reach the end.
  void review(Index lane, double stiffness, double steps_left) {
    const bool is_implicit = implicit[lane] > 0;
    const bool is_wrong =
        is_implicit ? stiffness < kLeastImplicit : stiffness > kMostExplicit && steps_left > kFewestLeft;
    strikes_[lane] = is_wrong ? strikes_[lane] + 1 : std::max(strikes_[lane] - 0.5, 0.0);
    if (strikes_[lane] < (is_implicit ? 2 : patience_[lane])) return;
    implicit[lane] = !is_implicit;
    strikes_[lane] = 0;
    // Each return makes the next switch slower, so that a lane on the edge does not flicker.
    patience_[lane] += is_implicit;
  }

 private:
  /// Explicit methods are stable up to between 3 and 6, and the controller holds their steps near that.
  static constexpr double kMostExplicit = 2.5, kLeastImplicit = 1.5;
  /// Fewer explicit steps than this cost less than compiling the implicit one.
  static constexpr double kFewestLeft = 500;

  Buffer strikes_, patience_;
};

}  // namespace driftwell
