/// How a mixture moves through time.
#pragma once

#include "filters/gaussian/predictors.hpp"
#include "filters/integrator.hpp"
#include "filters/mixture/noise.hpp"
#include "filters/mixture/splitting.hpp"

namespace driftwell::mixture {

/// The worst of the changes since it was last cleared.
struct Strain {
  /// The sum of w (e^2 + e3), and the weight that left the finite numbers.
  double unresolved = 0, lost = 0;
  /// Called with the time after each merge within an interval. It may throw.
  std::function<void(double)> review = {};
  std::function<void()> after_step = {};
};

/// x <- `next` + noise, at an instant.
class Map {
 public:
  Map(Terms& terms, const Exprs& next, bool is_noisy);

  void load(Params params);
  void apply(Components& components, double t, const double* u, const Setting& setting, Strain& strain);

 private:
  PointMap next_;
  std::optional<ProcessNoise> noise_;
  bool is_affine_;
  Table fits_;
};

/// Strang's splitting: half a step's noise, carried back to its start; the drift, with splits where it bends too much;
/// and the other half, carried on to its end. Where the drift is too stiff to carry noise back, all of it enters at the
/// end. A linear model moves exactly.
class Flow {
 public:
  Flow(Terms& terms, const Rule& rule, double tol, double dt, bool has_jumps);

  void load(Params params);
  void advance(Components& components, double from, double to, const double* u, const Setting& setting, Strain& strain);
  void transfer(Archive archive);

 private:
  void move_exactly(Components& components, double from, double to, const double* u, const Setting& setting);
  Target target(const Step& step, const double* u, const Setting& setting);
  /// Sets `trial_` and `fits_`. Returns the error of the noise's treatment, over what is allowed.
  double attempt(const Components& components, const Step& step, const double* u, const Setting& setting);
  /// Reads the noise at the start of a step. Returns false if the step is stiff.
  bool open(const Table& components, const Step& step, const double* u, const Rule& rule);
  void accept(Components& components, const Step& step, const double* u, const Setting& setting, Strain& strain);

  double dt_, interval_ = 0;
  Owned<Predictor> exact_;
  ProcessNoise noise_;
  /// For one component, and for several at once.
  std::vector<Integrator> integrators_;
  Index most_attempts_ = 0;
  Controller<double> controller_;
  bool is_stiff_ = false;
  Components trial_;
  Table points_, fits_;
  /// What each block of components knows of the noise at the start of a step.
  struct Opening {
    Index rank, rows;
  };
  std::vector<Opening> openings_;
  Table roots_, jacobians_, slopes_, before_, ahead_, paces_;
};

}  // namespace driftwell::mixture
