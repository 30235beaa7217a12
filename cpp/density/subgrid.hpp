/// The L1 error from features of the model that lie within a cell. The steps never see them, so the density looks
/// smooth regardless, and a second resolution may miss them too.
#pragma once

#include "density/operator.hpp"

namespace driftwell::density {

/// What a run has met so far.
struct SubgridError {
  /// The most that it has been, by the axis whose spacing is at fault.
  std::array<double, kMostAxes> by_axis{};
  /// The share of the mass below each cell of each axis, at the last look.
  std::array<std::vector<double>, kMostAxes> below;
};

class Subgrid {
 public:
  Subgrid(const Plan& plan, Params params) : plan_(plan), params_(params.begin(), params.end()) {}

  /// `masses` sum to 1 and stand for the share `survival`, and `atoms` hold the rest. The density has evolved for
  /// `age`, out of a run of length `span`. The generator must be up to date.
  void inspect(const FokkerPlanckOperator& generator, const double* masses, double survival, const double* atoms,
               double t, double age, double span, const double* inputs, Monitor& monitor, SubgridError& error);

 private:
  /// A model that changes is probed again after so many looks, which keeps that a small part of the cost.
  static constexpr Index kLooksPerProbe = 8;

  const Plan& plan_;
  std::vector<double> params_;
  /// For each of the plan's probes.
  std::vector<std::vector<Feature>> features_;
  Index looks_ = 0;
};

}  // namespace driftwell::density
