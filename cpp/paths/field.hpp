/// The tapes that an adaptive solver evaluates.
#pragma once

#include "model/system.hpp"
#include "tape/tape.hpp"

namespace driftwell {

/// The drift, with no outward part at a bound. If paths are to slide along its jumps, to `tolerance` over `span`, it
/// takes the size of each state as its data.
Function field_function(const System& system, bool slides, double tolerance, double span);

/// For each entry of the drift, the size of the terms that it is made from: its rounding error over epsilon.
Tape rounding_tape(const System& system);

/// A Rosenbrock step on that field. It takes the signals at each of its nodes, and then their rates of change at the
/// first. Its results are the members of `RosenbrockStep`, in order. None if the Jacobian is too large to factor.
std::optional<Function> implicit_function(const System& system);

}  // namespace driftwell
