/// The tapes that an adaptive solver evaluates.
#pragma once

#include "model/system.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// The drift, with no outward part at a bound, and then the stop function if there is one. If paths are to slide along
/// the drift's jumps, to `tolerance` over `span`, it takes the size of each state as its data.
Tape field_tape(const System& system, const std::optional<Function>& stop, bool slides, double tolerance, double span);

/// For each entry of the drift, the size of the terms that it is made from: its rounding error over epsilon.
Tape rounding_tape(const System& system);

}  // namespace driftwell
