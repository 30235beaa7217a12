/// Affine fits of a system's flow and outputs across a belief, by sigma points.
#pragma once

#include "filters/gaussian/predictors.hpp"
#include "filters/observation_noise.hpp"

namespace driftwell {

/// x -> centre + slope' (x - about), plus errors with the root `rest`: the noise, and what the fit misses.
struct AffineFit {
  Vector about, centre;
  Matrix slope, rest;
  /// The sum of the results' `false_share`s. A fit across a narrower belief can gain about this much.
  double bend = 0;

  Image operator()(const Belief& belief) const;
  void transfer(Archive archive, Index states, Index results);
};

/// What a fit misses acts as noise. This is its share of all the noise, given the roots of two parts and a variance.
double false_share(ConstVectorRef missed, ConstVectorRef coloured, double white);

/// A stretch of time over which the inputs are constant.
struct Leg {
  double from, to;
  std::vector<double> inputs;
};

class Lineariser {
 public:
  Lineariser(const FilterSetup& setup, Terms&& terms);

  const System& system() const { return *system_; }
  void load(Params params);
  void transfer(Archive archive) { predictor_->transfer(archive); }

  AffineFit flow(std::span<const Leg> legs, const Belief& belief, Script* script, Pacer& pacer);
  /// Without the errors, which `errors` reads.
  AffineFit outputs(double time, const double* inputs, const Belief& belief);

  ObservationNoise errors;

 private:
  /// With some spread in every direction, so that each has a slope.
  Belief widened(const Belief& belief);

  std::shared_ptr<const System> system_;
  Index size_, dim_;
  bool has_exact_flow_, has_affine_outputs_;
  Owned<Predictor> predictor_;
  Coefficients levels_, slopes_;
  PointMap outputs_;
  Triangulariser triangulariser_;
  Image image_;
};

}  // namespace driftwell
