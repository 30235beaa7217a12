#pragma once

#include "tape/graph.hpp"

namespace driftwell {

/// An exact draw, as a function of a law's arguments and then one uniform. It is NaN if those are invalid.
///
/// Small means invert the distribution function, so nearby arguments give nearby draws. Others
/// take a rejection method, whose further uniforms grow from the bits of the first.
class Sampler : public Routine {
 public:
  /// Of (mean), of (trials, chance), and the log of a gamma variable of (shape), which a small shape would underflow.
  enum Law { poisson, binomial, log_gamma, kLaws };

  static std::shared_ptr<const Sampler> of(Law law);
  explicit Sampler(Law law) : law(law) {}

  const Law law;

  Index arguments() const { return law == binomial ? 3 : 2; }
  Index results() const override { return 1; }
  bool is_linear() const override { return false; }
  double cost() const override { return 15; }
  void run(const double* in, double* out, Index width, Index live) const override;
  Exprs apply(const Exprs& given) const override { return given[0].graph->call(shared_from_this(), given); }
  Exprs tangent(const Exprs&, const Exprs&) const override {
    throw std::invalid_argument("A Poisson, binomial or gamma draw has no derivative. Use Particle, or a normal draw.");
  }
};

}  // namespace driftwell
