#pragma once

#include "filters/filter.hpp"
#include "filters/generalised/energy.hpp"
#include "generalised/embedding.hpp"

namespace driftwell {

struct GeneralisedOptions {
  /// The paper's lambda, with time in sampling intervals. Zero chooses it as the rows arrive.
  double rate;
  Index lookahead, substeps;
  /// The largest step, or infinity.
  double dt;
  /// None if the rows hold measured derivatives.
  std::optional<Embedding> embedding;
  bool fehlberg, calibrated, keep_cov;
};

/// Generalised filtering, (3.26) and (3.33). `companion` is a Kalman filter for the same model, which an automatic rate
/// and calibrated errors need.
///
/// Its extras are the free energy, the accuracy, the rate, then mu, its deviations and, if kept, its covariance.
std::unique_ptr<Filter> generalised_filter(GeneralisedModel model, const GeneralisedOptions& options,
                                           const Vector& mean, const Vector& deviations, const Filter* companion);

}  // namespace driftwell
