/// The steps that filters predict by, with what their accuracy is judged from.
#pragma once

#include "paths/steps.hpp"

namespace driftwell {

/// The results of a checked step are the next state and another estimate of it. There follow:
///
///   without noise, if it `is_watched`   h times the slopes at its start and at its end, for a Watch
///   with noise, if it takes data        its excess by `judge_step`, and that for what is hidden
///
/// Those data are the time left in the interval, the time gone, and the spread and the centre of each state.
bool is_watched(const System& system);

/// A system without noise needs no `method`.
Function checked_step(const System& system, std::optional<Method> method);

/// Rodas4 without noise, and `implicit_ri6` with it. None if the model does not allow it.
std::optional<Function> checked_implicit_step(const System& system);

}  // namespace driftwell
