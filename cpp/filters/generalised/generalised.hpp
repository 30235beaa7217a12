#pragma once

#include "filters/filter.hpp"
#include "filters/generalised/energy.hpp"
#include "generalised/embedding.hpp"

namespace driftwell {

struct GeneralisedOptions {
  /// The paper's lambda, with time in sampling intervals. Zero chooses it as the rows arrive.
  double rate;
  Index lookahead, substeps;
  /// None if the rows hold measured derivatives.
  std::optional<Embedding> embedding;
  bool fehlberg, calibrated, keep_cov;
};

struct GeneralisedStart {
  NoisePriors noises;
  Vector mean, deviations;
  /// A Kalman filter for the same model, which an automatic rate and calibrated errors need.
  const Filter* companion;
};

/// Generalised filtering, (3.26) and (3.33), with steps of at most `dt`.
///
/// Its extras are the free energy, the accuracy, the rate, then mu, its deviations and, if kept, its covariance.
FilterPlan<GeneralisedStart> generalised_plan(GeneralisedModel model, const GeneralisedOptions& options, double dt);

}  // namespace driftwell
