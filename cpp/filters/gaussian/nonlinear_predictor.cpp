// Points follow the drift, and the noise that enters on the way is carried by the Jacobian at the middle. An interval
// is cut wherever that noise is a large part of the belief and the drift or the diffusion bends across it.
#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "core/transition.hpp"
#include "filters/coefficients.hpp"
#include "filters/gaussian/predictors.hpp"
#include "filters/integrator.hpp"
#include "filters/roots.hpp"

namespace driftwell {
namespace {

/// The system without its noise. If `linearised`, a second half of the state follows the derivative of the flow.
System flow_system(Terms& terms, bool linearised) {
  System flow = terms.system;
  const Exprs drift = terms.drift(terms.x, terms.t), tangent = terms.graph.variables(linearised ? flow.dim() : 0);
  const Arguments arguments = terms.arguments.with({.state = join({terms.x, tangent})});
  const Exprs rates = linearised ? join({drift, directional_derivative(drift, terms.x, tangent)}) : drift;
  flow.drift = Function(arguments, rates);
  flow.noise = Function(arguments, Exprs(rates.size(), terms.graph.zero()));
  flow.lower.resize(rates.size(), -kInfinity);
  flow.upper.resize(rates.size(), kInfinity);
  return flow;
}

bool is_affine(Terms& terms) { return dependence(terms.drift(terms.x, terms.t), terms.x) <= Dependence::affine; }

class NonlinearPredictor : public Predictor {
 public:
  NonlinearPredictor(std::shared_ptr<const System> system, Terms& terms, const SparseEntries& noise, Index dim,
                     bool linearised, double dt)
      : system_(std::move(system)),
        size_(system_->dim()),
        dim_(dim),
        noises_(terms.noises()),
        linearised_(linearised),
        affine_(is_affine(terms)),
        steady_noise_(terms.is_additive() && !system_->noise.uses(Arg::time)),
        shortest_(std::isfinite(dt) ? dt : 0),
        flow_(flow_system(terms, linearised), std::nullopt, linearised ? size_ : 2 * size_ + 1,
              noises_ == 0 && std::isfinite(dt) ? 0
              : affine_                         ? 1e-9
                                                : 3e-4,
              dt, linearised),
        jacobian_(terms, noises_ ? jacobian(terms.drift(terms.x, terms.t), terms.x) : Exprs{}),
        centre_drift_(terms, terms.drift(terms.x, terms.t)),
        drift_(terms, terms.drift(terms.x, terms.t), 2 * size_ + 1),
        noise_(terms, noise.values, steady_noise_ || linearised ? 1 : 2 * size_ + 1),
        reached_(noises_),
        points_(Matrix::Zero(2 * size_ + 1, size_)) {
    for (Index k = 0; k < std::ssize(noise.places); ++k)
      reached_[noise.places[k].second].push_back({noise.places[k].first, k});
  }

  std::unique_ptr<Predictor> clone() const override { return std::make_unique<NonlinearPredictor>(*this); }

  void load(Params params) override {
    flow_.load(params);
    jacobian_.load(params);
    centre_drift_.load(params);
    drift_.load(params);
    noise_.load(params);
  }

  void transfer(Archive archive) override {
    archive("step", controller_.proposal);
    flow_.transfer(archive.within("integrator"));
  }

  void advance(double from, double to, const double* u, const Belief& belief, Image& image, Pacer& pacer,
               const Absorb& absorb) override {
    if (noises_ == 0) {
      launch(belief);
      flow_.run(from, to, u, pacer);
      land(image);
      gather_root(image);
      return absorb(to);
    }
    if (script && script->replays) {
      for (double start = from, share = 0; share < 1; absorb(start)) {
        script->decide(share);
        const double begun = std::exchange(start, std::lerp(from, to, share));
        attempt(begun, start, u, belief, image, pacer);
      }
      return;
    }
    const StepLimits limits{.shortest = std::max({shortest_, 1e-6 * (to - from), 8 * kEpsilon * std::abs(to)})};
    const auto attempt_step = [&](const Step& step) {
      const double excess = attempt(step.from, step.to, u, belief, image, pacer);
      // The shortest step stands whatever its error. If its image is not finite, the filter says so.
      return StepError<double>{step.is_shortest && !(excess < kInfinity) ? 1 : excess, 2};
    };
    integrate(controller_, from, to, limits, attempt_step, [&](const Step& step) {
      double share = (step.to - from) / (to - from);
      if (script) script->decide(share);
      absorb(step.to);
    });
  }

  void take_root(const Image&, Triangulariser&, Matrix& root) override { root.swap(root_); }

 private:
  void launch(const Belief& belief) {
    auto points = flow_.points();
    if (!linearised_) return void(radii_ = place_points(belief.mean, belief.root, *system_, points));
    points.leftCols(size_).rowwise() = belief.mean.transpose();
    points.rightCols(size_) = belief.root;
  }

  void land(Image& image) {
    const auto points = flow_.points();
    if (!linearised_) return summarise_points(points, radii_, image);
    image.mean = points.row(0).head(size_);
    image.slope = points.rightCols(size_);
    image.rest.resize(0, size_);
  }

  /// The mean of G G' over a belief.
  const Matrix& diffusion(const Vector& mean, ConstMatrixRef root, double time, const double* u) {
    const Index count = steady_noise_ || linearised_ ? 1 : points_.rows();
    if (!steady_noise_) place_points(mean, root, *system_, points_);
    Matrix values(count, noise_.results());
    noise_(points_.topRows(count), time, u, values);
    if (values.size() == noise_values_.size() && values == noise_values_) return diffusion_;
    noise_values_ = values;
    values.bottomRows(count - 1) *= 1 / (2 * kRadius * kRadius);
    values.row(0) *= 1 - double(count - 1) / (2 * kRadius * kRadius);
    diffusion_.setZero(size_, size_);
    for (const auto& states : reached_) {
      for (const auto& [j, second] : states) {
        for (const auto& [i, first] : states) diffusion_(i, j) += values.col(first).dot(noise_values_.col(second));
      }
    }
    return diffusion_;
  }

  /// By Hermite's cubic. If that is far off, the drift will seem to bend, and the interval is cut.
  Vector midpoint(const Vector& start, const Vector& end, double from, double to, const double* u) {
    Vector middle = (start + end) / 2;
    centre_drift_.refresh(start.data(), from, u);
    middle += (to - from) / 8 * ConstVectorMap(centre_drift_.values(), size_);
    centre_drift_.refresh(end.data(), to, u);
    middle -= (to - from) / 8 * ConstVectorMap(centre_drift_.values(), size_);
    for (Index k = 0; k < size_; ++k) middle[k] = std::clamp(middle[k], system_->lower[k], system_->upper[k]);
    return middle;
  }

  /// Returns the error of the noise's treatment, over what is allowed.
  double attempt(double from, double to, const double* u, const Belief& belief, Image& image, Pacer& pacer) {
    const double length = to - from, middle = from + length / 2;
    opening_ = diffusion(belief.mean, belief.root, from, u);
    launch(belief);
    flow_.run(from, to, u, pacer);
    land(image);
    jacobian_.refresh(midpoint(belief.mean, flow_.points().row(0).head(size_).transpose(), from, to, u).data(), middle,
                      u);
    const Matrix slope = jacobian_.matrix(size_, size_).transpose();
    pacer.tick(double(4 * size_ * size_ * size_));

    const Index misfit = image.rest.rows();
    const auto add_noise = [&](const Matrix& rate) {
      transition_.solve(slope, rate, length, Transition::cov_only, affine_ ? 1e-12 : 1e-4);
      const Matrix root = pivoted_root(transition_.cov);
      image.rest.conservativeResize(misfit + root.rows(), size_);
      image.rest.bottomRows(root.rows()) = root;
    };
    add_noise(opening_);
    if (!transition_.cov.allFinite()) return image.mean[0] = kNaN;
    const Matrix& root = gather_root(image);
    const Eigen::ArrayXd variances = root.colwise().squaredNorm().array() + 1e-300;
    double error = 0;
    if (!steady_noise_) {
      const Eigen::ArrayXd first_guess = transition_.cov.diagonal();
      add_noise((opening_ + diffusion(image.mean, root, to, u)) / 2);
      gather_root(image);
      error = ((transition_.cov.diagonal().array() - first_guess).abs() / variances).maxCoeff() * 10;
    }

    // How far the drift at the new belief's points is from the linear one that carried the noise.
    const Vector radii = place_points(image.mean, root, *system_, points_);
    Matrix rates(points_.rows(), size_), linear(size_, size_);
    drift_(points_, to, u, rates);
    multiply(root, jacobian_.matrix(size_, size_), linear);
    Eigen::ArrayXd misses(size_);
    for (Index k = 0; k < size_; ++k) {
      const auto moved = rates.col(k).array() - rates(0, k);
      const auto expected = radii.array() * linear.col(k).array();
      misses[k] = (moved.segment(1, size_) - expected).square().sum() + (moved.tail(size_) + expected).square().sum();
    }
    const double bend = length * std::sqrt((misses / (variances + 1e-20 * image.mean.array().square())).maxCoeff() / 6);
    const double share = (transition_.cov.diagonal().array() / variances).head(dim_).maxCoeff();
    return (error + share * std::expm1(bend)) / (affine_ && !system_->is_bounded() ? 1e-4 : 0.03);
  }

  const Matrix& gather_root(const Image& image) {
    Predictor::take_root(image, triangulariser_, root_);
    return root_;
  }

  std::shared_ptr<const System> system_;
  Index size_, dim_, noises_;
  bool linearised_, affine_, steady_noise_;
  double shortest_;
  Controller<double> controller_;
  Integrator flow_;
  Coefficients jacobian_, centre_drift_;
  PointMap drift_, noise_;
  /// For each noise, the states that it reaches and the numbers of those entries.
  std::vector<std::vector<std::pair<Index, Index>>> reached_;
  Vector radii_;
  Matrix points_, noise_values_, diffusion_, opening_;
  /// Of the last image.
  Matrix root_;
  Transition transition_;
  Triangulariser triangulariser_;
};

}  // namespace

std::unique_ptr<Predictor> nonlinear_predictor(std::shared_ptr<const System> system, Index dim, bool linearised,
                                               double dt) {
  Terms terms(*system);
  return std::make_unique<NonlinearPredictor>(system, terms, SparseEntries(terms.diffusion(terms.x, terms.t)), dim,
                                              linearised, dt);
}

}  // namespace driftwell
