#pragma once

#include "filters/filter.hpp"
#include "filters/generalised/energy.hpp"
#include "generalised/embedding.hpp"

namespace driftwell {

struct GeneralisedOptions {
  /// The paper's lambda, with time in sampling intervals.
  double rate;
  Index lookahead, substeps;
  /// None if the rows hold measured derivatives.
  std::optional<Embedding> embedding;
  bool fehlberg, keep_cov;
};

struct GeneralisedStart {
  NoisePriors noises;
  Vector mean, deviations;
};

/// The paper's generalised filter, (3.26) and (3.33), with steps of at most `dt`.
///
/// Its extras are the free energy, the accuracy, then mu, its deviations and, if kept, its covariance.
FilterPlan<GeneralisedStart> generalised_plan(GeneralisedModel model, const GeneralisedOptions& options, double dt);

}  // namespace driftwell
