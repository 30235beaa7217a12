#pragma once

#include <utility>

#include "core/simd.hpp"

namespace driftwell {

/// Tells when step control has settled on a hopeless pace. One that is picking up, as after a singular start, is not.
class StallDetector {
 public:
  /// The pace is measured over `window` attempts, and is hopeless if it leaves more than `most_left` to go.
  StallDetector(double start, Index window, double most_left) : since_(start), window_(window), most_left_(most_left) {}

  /// Call before each attempt.
  bool has_stalled(double time, double end) {
    if (++attempts_ % window_ != 0) return false;
    const double before = std::exchange(pace_, (time - std::exchange(since_, time)) / double(window_));
    return pace_ <= 1.001 * before && end - time > most_left_ * pace_;
  }

  /// The mean step in the last window.
  double pace() const { return pace_; }

 private:
  double since_, pace_ = 0;
  Index window_, attempts_ = 0;
  double most_left_;
};

}  // namespace driftwell
