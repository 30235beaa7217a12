// Points follow the drift, and the noise that enters on the way is carried by the Jacobian at the middle. An interval
// is cut wherever that noise is a large part of the belief and the drift or the diffusion bends across it.
#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/coefficients.hpp"
#include "filters/integrator.hpp"
#include "filters/predictors.hpp"
#include "filters/roots.hpp"
#include "filters/transition.hpp"

namespace driftwell {
namespace {

/// The system without its noise. If `linearised`, a second half of the state follows the derivative of the flow.
System flow_system(Terms& terms, bool linearised) {
  System flow = terms.system;
  const Exprs drift = terms.drift(terms.x, terms.t), tangent = terms.graph.variables(linearised ? flow.dim() : 0);
  const Exprs arguments = join({terms.x, tangent, {terms.t}, terms.u});
  const Exprs rates = linearised ? join({drift, directional_derivative(drift, terms.x, tangent)}) : drift;
  flow.drift = Function(arguments, rates);
  flow.noise = Function(arguments, Exprs(rates.size(), terms.graph.zero()));
  flow.lower.resize(rates.size(), -kInfinity), flow.upper.resize(rates.size(), kInfinity);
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
        steady_noise_(!system_->noise.uses(0, size_ + 1)),
        shortest_(std::isfinite(dt) ? dt : 0),
        flow_(flow_system(terms, linearised), Method::rk4, linearised ? size_ : 2 * size_ + 1,
              noises_ == 0 && std::isfinite(dt) ? 0
              : affine_                         ? 1e-9
                                                : 3e-4,
              dt),
        jacobian_(terms, noises_ ? jacobian(terms.drift(terms.x, terms.t), terms.x) : Exprs{}),
        centre_drift_(terms, terms.drift(terms.x, terms.t)),
        drift_(terms, terms.drift(terms.x, terms.t), 2 * size_ + 1),
        noise_(terms, noise.values, steady_noise_ || linearised ? 1 : 2 * size_ + 1),
        places_(noise.places),
        points_(2 * size_ + 1, size_) {}

  std::unique_ptr<Predictor> clone() const override { return std::make_unique<NonlinearPredictor>(*this); }

  double advance(double from, double to, const double* u, const Belief& belief, Image& image, Pacer& pacer) override {
    if (noises_ == 0) {
      launch(belief);
      flow_.run(from, to, u, pacer);
      land(image);
      if (!linearised_) widen(image, 0, total_root(image, dim_));
      return to;
    }
    const Matrix opening = diffusion(belief.mean, belief.root, from, u);
    for (;;) {
      const double least = std::max({shortest_, 1e-6 * (to - from), 8 * kEpsilon * std::abs(to)});
      const Index pieces = step_count(to - from, std::max(length_, least));
      const double end = pieces == 1 ? to : from + (to - from) / double(pieces), length = end - from;
      const double excess = attempt(from, end, u, belief, opening, image, pacer);
      const double proposed = length * (excess >= 0 ? std::clamp(0.8 / std::sqrt(excess), 0.1, 4.0) : 0.1);
      const bool accepted = excess <= 1 || length_ <= least || length <= least;
      length_ = excess < 0.3 ? std::max(proposed, length_) : proposed;
      if (accepted) return end;
    }
  }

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
    image.mean = points.row(0).head(size_), image.slope = points.rightCols(size_), image.rest.resize(0, size_);
  }

  /// The mean of G G' over a belief.
  Matrix diffusion(const Vector& mean, ConstMatrixRef root, double time, const double* u) {
    const Index count = steady_noise_ || linearised_ ? 1 : points_.rows();
    place_points(mean, root, *system_, points_);
    Matrix values(count, noise_.results()), factor = Matrix::Zero(noises_, size_), total(size_, size_),
                                            one(size_, size_);
    noise_(points_.topRows(count), time, u, values);
    for (Index i = 0; i < count; ++i) {
      for (Index k = 0; k < values.cols(); ++k) factor(places_[k].second, places_[k].first) = values(i, k);
      if (i == 0) {
        multiply_transposed(factor, factor, total);
        total *= 1 - double(count - 1) / (2 * kRadius * kRadius);
      } else {
        multiply_transposed(factor, factor, one);
        total += one / (2 * kRadius * kRadius);
      }
    }
    return total;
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
  double attempt(double from, double to, const double* u, const Belief& belief, const Matrix& opening, Image& image,
                 Pacer& pacer) {
    const double length = to - from, middle = from + length / 2;
    launch(belief);
    flow_.run(from, to, u, pacer);
    land(image);
    jacobian_.refresh(midpoint(belief.mean, flow_.points().row(0).head(size_).transpose(), from, to, u).data(), middle,
                      u);
    const Matrix slope = jacobian_.matrix(size_, size_).transpose();
    pacer.tick(double(4 * size_ * size_ * size_));

    const Index misfit = image.rest.rows();
    const auto add_noise = [&](const Matrix& rate) {
      transition_.solve(slope, rate, length, affine_ ? 1e-12 : 1e-4, false);
      const Matrix root = root_of(transition_.cov);
      image.rest.conservativeResize(misfit + root.rows(), size_);
      image.rest.bottomRows(root.rows()) = root;
    };
    add_noise(opening);
    if (!transition_.cov.allFinite()) return image.mean[0] = kNaN;
    const Matrix root = total_root(image, size_);
    const Eigen::ArrayXd variances = root.colwise().squaredNorm().array() + 1e-300;
    double error = 0;
    if (!steady_noise_) {
      const Eigen::ArrayXd first_guess = transition_.cov.diagonal();
      add_noise((opening + diffusion(image.mean, root, to, u)) / 2);
      error = ((transition_.cov.diagonal().array() - first_guess).abs() / variances).maxCoeff() * 10;
    }

    // How far the drift at the new belief's points is from the linear one that carried the noise.
    place_points(image.mean, root, *system_, points_);
    Matrix rates(points_.rows(), size_), linear(points_.rows(), size_);
    drift_(points_, to, u, rates);
    multiply(points_.rowwise() - points_.row(0), jacobian_.matrix(size_, size_), linear);
    const Eigen::ArrayXd misses =
        ((rates.rowwise() - rates.row(0)) - linear).colwise().squaredNorm().transpose().array();
    const double bend = length * std::sqrt((misses / (variances + 1e-20 * image.mean.array().square())).maxCoeff() / 6);
    const double share = (transition_.cov.diagonal().array() / variances).head(dim_).maxCoeff();
    if (!linearised_) widen(image, image.rest.rows() - misfit, root.topLeftCorner(dim_, dim_));
    return (error + share * std::expm1(bend)) / (affine_ && !system_->is_bounded() ? 1e-4 : 0.03);
  }

  Matrix total_root(const Image& image, Index columns) {
    StridedRows stack = triangulariser_.stack(size_ + image.rest.rows(), columns);
    stack << image.slope.leftCols(columns), image.rest.leftCols(columns);
    return triangulariser_.reduce(1e-12 * stack.colwise().norm());
  }

  /// The misfit of the points' linear fit is no independent noise: it recurs from step to step. Its covariance Omega is
  /// therefore raised by Omega / gamma, with gamma^2 = tr(P^-1 Omega) / dim, which keeps a chaotic model on track.
  void widen(Image& image, Index noise_rows, ConstMatrixRef root) {
    if (affine_) return;
    auto misfit = image.rest.topRows(image.rest.rows() - noise_rows);
    Matrix whitened = misfit.leftCols(dim_).transpose();
    for (Index k = 0; k < whitened.cols(); ++k) whiten(root, whitened.col(k).data());
    if (const double gamma = whitened.norm() / std::sqrt(double(dim_)); gamma > 0) misfit *= std::sqrt(1 + 1 / gamma);
  }

  std::shared_ptr<const System> system_;
  Index size_, dim_, noises_;
  bool linearised_, affine_, steady_noise_;
  double shortest_, length_ = kInfinity;
  Integrator flow_;
  Coefficients jacobian_, centre_drift_;
  PointMap drift_, noise_;
  std::vector<std::pair<Index, Index>> places_;
  Vector radii_;
  Matrix points_;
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
