/// Looks along a step that has been taken for what its stages may have missed.
#pragma once

#include "core/lazy.hpp"
#include "paths/sliding.hpp"
#include "tape/machine.hpp"

namespace driftwell {

/// A step is the cubic from its `state` that has, as `data`, an end and h times the slopes at the start and at the end.
/// Each signal comes at the four `kNodes`. The hull of the cubic's Bezier points is enclosed.
struct WatchPlan {
  static constexpr std::array<double, 4> kNodes{0, 1.0 / 3, 2.0 / 3, 1};
  /// The results that concern a stop. The bulge is how far it strays from its chord, scaled to the middle of the step.
  enum { unresolved, stop_before, stop_after, stop_bulge };

  /// A path lies on a jump throughout a step that slides on it, which hides nothing. With `slid`, the states' sizes
  /// follow the other data.
  WatchPlan(const System& system, const std::optional<Function>& stop, const std::optional<SlidJumps>& slid = {});

  Tape glance;
  /// Whether the model has any operation that can be unresolved. A polynomial has none.
  bool watches;
  /// How much each state may be off by, then the doubt of the stop if its range holds zero.
  Lazy<Tape> doubts;
};

class Watch {
 public:
  Watch(const WatchPlan& plan, Index width) : glance(plan.glance, width), plan_(plan.doubts) {}

  /// Its arguments are for the caller to set.
  Machine glance;

  void load(Params params);
  /// Runs the glance. Returns the doubts, or null if there are none among the first `live` lanes.
  const double* look(Index live);

 private:
  Lazy<Tape> plan_;
  std::vector<double> params_;
  std::optional<Machine> doubts_;
};

}  // namespace driftwell
