/// What a system does by the clock: the parts of its drift and noise that depend on time but not on the path.
#pragma once

#include "model/system.hpp"

namespace driftwell {

/// Both are functions of the time, the inputs, the swept values and the parameters.
struct Schedule {
  /// Piecewise constant. One of them changes wherever a term has a jump or a kink.
  Function switches;
  /// The largest such terms, which the rest of the system takes as coefficients.
  Function coefficients;
};

Schedule schedule_of(const System& system);

}  // namespace driftwell
