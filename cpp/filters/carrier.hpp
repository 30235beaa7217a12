#pragma once

#include "filters/filter.hpp"
#include "paths/ensemble.hpp"

namespace driftwell {

/// Moves members or particles as an ensemble of paths, through all that a model does at an instant. Copies share its
/// plans.
class Carrier {
 public:
  /// `dt` is the largest step, or infinity.
  Carrier(const System& system, double dt);

  /// Whether the model has steps or events between its knots, so that only this can move it.
  bool moves() const { return bool(scheme_); }
  /// From now on, each point of a noisy flow sizes its own steps.
  void take_own_steps();
  void start(Params params, std::uint64_t seed);
  void transfer(Archive archive);

  /// One point a row. A lost one ends as NaN.
  void move(Matrix& points, double from, double to, const double* u, Context context);
  /// As in Filter.
  void fire(Matrix& points, Index event, double time, const double* u, Context context);

 private:
  using MakeScheme = std::function<Scheme(const Ensemble&, Context)>;
  void run(Matrix& points, std::vector<double> knots, const double* u, Index event, const MakeScheme& make,
           Context context);

  /// With no totals, which only a row clears.
  std::shared_ptr<const System> system_;
  std::vector<Index> totals_;
  MakeScheme scheme_, still_;
  std::vector<double> params_;
  std::uint64_t seed_ = 0;
  Index runs_ = 0;
  bool takes_own_steps_ = false;
};

}  // namespace driftwell
