#pragma once

#include "noise/source.hpp"

namespace driftwell {

/// Rough noise: `output` times the state of ds = F s dt + dB, where B makes the stationary covariance the identity.
///
/// Each step draws the new state and the output's mean over the step from their exact joint law, so the noise is right
/// whether the step is far shorter than its memory or far longer.
std::shared_ptr<Source> markov_source(Matrix F, Vector output);

}  // namespace driftwell
