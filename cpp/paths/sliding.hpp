#pragma once

#include "model/system.hpp"

namespace driftwell {

/// Whether the drift holds a sign or a comparison.
bool has_jumps(const Function& drift);

/// The drift at `state`, continued onto its own jumps in Filippov's way.
///
/// Where the drift on both sides of a jump points into it, as under dry friction, a path slides along the jump with the
/// mix of the two that keeps it there. That mix is used in a thin band about each jump: `tolerance` times the states'
/// `sizes`, and at least what rounding can add up to over `span`. Jumps are treated one at a time, so a path that must
/// slide along several coupled ones at once still chatters.
Exprs sliding_drift(Terms& terms, const Exprs& state, const Exprs& sizes, double tolerance, double span);

/// The jumps that a path may slide on, and for each whether it does. The second takes the sizes as its data.
struct SlidJumps {
  Function values, are_slid;
};
SlidJumps slid_jumps(const System& system, double tolerance, double span);

}  // namespace driftwell
