#include "filters/gaussian/kalman.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/gaussian/diffuse.hpp"
#include "filters/gaussian/smoother.hpp"
#include "filters/observation_noise.hpp"

namespace driftwell {
namespace {

/// The outputs at the updated mean may miss their linear fit by so many of its deviations.
constexpr double kMostMiss = 5;

Owned<Predictor> predictor_of(const FilterSetup& setup, Terms& terms, bool linearised) {
  const Jumps& jumps = setup.system->jumps;
  if (!jumps.step)
    return Owned(has_exact_transition(terms) ? exact_predictor(terms)
                                             : nonlinear_predictor(setup.system, setup.dim, linearised, setup.dt));
  const Exprs w = terms.graph.variables(terms.noises());
  return Owned(map_predictor(setup.system, terms, terms.call(*jumps.step, terms.x, terms.t),
                             jacobian(terms.noise(terms.x, terms.t, w), w), jumps.period, linearised));
}

class Kalman : public Filter {
 public:
  Kalman(const FilterSetup& setup, Terms& terms, double r, double s, bool linearised, double gate)
      : Filter(setup),
        system_(setup.system),
        size_(system_->dim()),
        r_(r),
        s_(s),
        smoothing_(setup.smoothing),
        bounded_(system_->is_bounded()),
        exact_(system_->jumps.step || has_exact_transition(terms)),
        affine_(dependence(outputs(terms), terms.x) <= Dependence::affine),
        by_points_(!affine_ && !linearised),
        predictor_(predictor_of(setup, terms, linearised)),
        obs_noise_(*system_),
        slopes_(terms, by_points_ ? Exprs{} : jacobian(outputs(terms), terms.x)),
        level_(terms, outputs(terms)),
        at_points_(terms, by_points_ ? outputs(terms) : Exprs{}, 2 * size_ + 1) {
    cost = double((exact_ ? 1 : 10) * (size_ + sizes.outputs) * size_ * size_) / 8 + (exact_ ? 100 : 3000);
    for (const Exprs& next : resets_of(terms))
      resets_.emplace_back(map_predictor(system_, terms, next, {}, 0, linearised));
    this->gate = gate;
    sizes.extras = gate < kInfinity ? sizes.outputs : 0;
    if (!exact_ || !affine_)
      advice = "Check the model and the prior, or leave method out if one Gaussian cannot hold the belief.";
  }

  void start(Params params, const Vector& mean, const Matrix& root, const std::vector<Index>& diffuse) {
    flat_.setZero(std::ssize(diffuse), size_);
    for (Index row = 0; row < flat_.rows(); ++row) flat_(row, diffuse[row]) = 1;
    for (auto& reset : resets_) reset->load(params);
    predictor_->load(params);
    obs_noise_.load(params);
    slopes_.load(params);
    level_.load(params);
    at_points_.load(params);
    triangulariser_.stack(root.rows(), size_) = root;
    belief_ = {mean, triangulariser_.reduce()};
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Kalman>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    if (settled_ && moves_ == 0 && predictor_->repeat(from, to, u, belief_.mean)) {
      belief_.root.swap(other_root_);
      ++moves_;
      return confine();
    }
    map(*predictor_, from, to, u, context);
  }

  void fire(Index event, double time, const double* u, Context context) override {
    map(*resets_[event - kTotals], time, time, u, context);
    // Only a plain prediction can be repeated.
    ++moves_;
  }

  double update(const Observation& given, const Report& report, Context) override {
    Observation row = given;
    const auto prepare = [&](bool may_repeat) {
      const bool changed =
          obs_noise_.read(row, belief_.mean.data()) | slopes_.refresh(belief_.mean.data(), row.time, row.u);
      settled_ = settled_ && moves_ == 1 && !changed && may_repeat;
      predict_outputs(row, !settled_);
      if (!settled_) prepare_gain(report);
    };
    prepare(!report.predicted_cov);
    copy(seen_.mean.data(), sizes.outputs, report.predicted);
    copy(variances_.data(), sizes.outputs, report.predicted_var);
    if (gate < kInfinity && skip_outliers(row, report)) prepare(false);
    const bool repeats = settled_;
    const double log_density = affine_ ? move_mean(row) : move_mean_and_check(row);

    if (repeats) {
      belief_.root.swap(other_root_);
    } else {
      // Once the covariance comes back to itself, every like row has the same gain, and only the mean need move.
      settled_ =
          exact_ && affine_ && flat_.rows() == 0 && pivots_.empty() && !smoothing_ && moves_ == 1 && has_converged();
      other_root_.swap(belief_.root);
      belief_.root = posterior_root_;
      if (flat_.rows() > 0) flat_ = posterior_flat_;
      last_posterior_ = posterior_root_;
      cached_.resize(sizes.shown + (report.cov || settled_ ? sizes.dim * sizes.dim : 0));
      const Report cache{nullptr, cached_.data(), cached_.size() > sizes.shown ? &cached_[sizes.shown] : nullptr};
      cache.set_belief(sizes, nullptr, belief_.root);
    }
    moves_ = 0;
    if (smoothing_) smoother_.end_row();
    copy(belief_.mean.data(), sizes.shown, report.mean);
    copy(cached_.data(), sizes.shown, report.std);
    copy(cached_.data() + sizes.shown, sizes.dim * sizes.dim, report.cov);
    report_flat(flat_, sizes, report);
    return log_density;
  }

  void smooth(std::span<const Report> reports, Context context) override {
    smoother_.smooth(belief_, flat_, *system_, sizes, reports, context.pacer);
  }
  void forget_row() override { smoother_.forget_row(); }

  void transfer(Archive archive) override {
    archive("mean", belief_.mean);
    archive("root", belief_.root);
    archive.rows("flat", flat_);
    archive("moves", moves_);
    archive("settled", settled_);
    archive("has_exact_rows", has_exact_rows_);
    archive.optional("other_root", other_root_, size_, size_);
    archive.optional("last_posterior", last_posterior_, size_, size_);
    settled_ &= !smoothing_ && other_root_.size() > 0;
    predictor_->transfer(archive.within("predictor"));
  }

 private:
  /// Makes the entries beyond the gate missing, and returns whether there were any.
  bool skip_outliers(Observation& row, const Report& report) {
    gated_.assign(row.y, row.y + sizes.outputs);
    bool any = false;
    for (Index k = 0; k < sizes.outputs; ++k) {
      const bool is_out = std::abs(wrapped(row.y[k] - seen_.mean[k], periods[k])) >
                          gate * std::sqrt(variances_[k]) + kRounding * std::abs(row.y[k]);
      if (is_out) gated_[k] = kNaN;
      if (report.extras) report.extras[k] = is_out;
      any |= is_out;
    }
    row.y = gated_.data();
    return any;
  }

  void map(Predictor& predictor, double from, double to, const double* u, Context context) {
    settled_ = false;
    predictor.advance(from, to, u, belief_, moved_, context.pacer, [&, this](double time) {
      if (!std::isfinite(moved_.mean.sum() + moved_.slope.squaredNorm() + moved_.rest.squaredNorm())) {
        throw NumericalError(time, "the prediction left the finite numbers. Check the model, and its bounds.");
      }
      absorb(predictor);
      ++moves_;
    });
  }

  static Exprs outputs(Terms& terms) { return terms.call(terms.system.observe, terms.x, terms.t); }

  static void copy(const double* from, Index count, double* to) {
    if (to) count == 1 ? void(*to = *from) : void(std::copy_n(from, count, to));
  }

  void confine() {
    for (Index k = 0; bounded_ && k < size_; ++k) {
      belief_.mean[k] = std::clamp(belief_.mean[k], system_->lower[k], system_->upper[k]);
    }
  }

  void absorb(Predictor& predictor) {
    const bool is_flat = flat_.rows() > 0;
    Matrix flat = is_flat ? predictor.carried(flat_) : Matrix();
    if (is_flat) flat = (flat.array().abs() > kRounding * flat.cwiseAbs().maxCoeff()).select(flat, 0.0);
    if (smoothing_) other_root_ = smoother_.link(belief_, moved_, flat_, flat, has_exact_rows_);
    smoothing_ && !is_flat ? belief_.root.swap(other_root_)
                           : predictor.take_root(moved_, triangulariser_, belief_.root);
    if (is_flat) tidy_flat(flat_ = flat, 0);
    belief_.mean = moved_.mean;
    confine();
    // Nothing between two bounds has a deviation of more than half their distance.
    for (Index k = 0; bounded_ && k < size_; ++k) {
      const double excess = 2 * belief_.root.col(k).norm() / (system_->upper[k] - system_->lower[k]);
      if (!(excess > 1)) continue;
      belief_.root.col(k) /= excess;
      if (smoothing_) smoother_.narrow(k, excess);
    }
  }

  void fit_outputs(const Observation& row) {
    points_.resize(2 * size_ + 1, size_);
    values_.resize(points_.rows(), sizes.outputs);
    const Vector radii = place_points(belief_.mean, belief_.root, *system_, points_);
    at_points_(points_, row.time, row.u, values_);
    for (Index k = 0; k < sizes.outputs; ++k) {
      const double centre = values_(0, k);
      for (Index i = 1; periods[k] > 0 && i < values_.rows(); ++i)
        values_(i, k) = centre + wrapped(values_(i, k) - centre, periods[k]);
    }
    summarise_points(values_, radii, seen_);
  }

  void predict_outputs(const Observation& row, bool with_spread) {
    if (by_points_) return fit_outputs(row);
    level_.refresh(belief_.mean.data(), row.time, row.u);
    seen_.mean.resize(sizes.outputs);
    copy(level_.values(), sizes.outputs, seen_.mean.data());
    if (!with_spread) return;
    seen_.slope.resize(size_, sizes.outputs);
    seen_.rest.resize(0, sizes.outputs);
    multiply(belief_.root, slopes_.matrix(size_, sizes.outputs), seen_.slope);
  }

  /// Triangularises the joint root of the entries that are there and, if `with_state`, of the state.
  StridedRows joint_root(double noise_scale, bool with_state) {
    const Index count = obs_noise_.count(), curved = seen_.rest.rows();
    StridedRows stack = triangulariser_.stack(size_ + curved + count, count + (with_state ? size_ : 0));
    for (Index k = 0; k < count; ++k) {
      stack.col(k).head(size_) = seen_.slope.col(obs_noise_.seen()[k]);
      stack.col(k).segment(size_, curved) = seen_.rest.col(obs_noise_.seen()[k]);
    }
    stack.bottomLeftCorner(count, count) = noise_scale * obs_noise_.root();
    if (with_state) stack.topRightCorner(size_, size_) = belief_.root;
    pivots_.clear();
    if (flat_.rows() > 0) eliminate(stack);
    const StridedRows joint = triangulariser_.reduce(floors_);
    insert_pivots(pivots_, joint);
    return joint;
  }

  /// The flat rows as the outputs see them. What is left of terms that cancel is rounding.
  Matrix flat_outputs() {
    const auto slopes = slopes_.matrix(size_, sizes.outputs);
    const Eigen::ArrayXXd seen = flat_.lazyProduct(slopes).array(),
                          terms = flat_.cwiseAbs().lazyProduct(slopes.cwiseAbs()).array();
    return (seen.abs() > 100 * kRounding * terms).select(seen, 0.0);
  }

  void eliminate(StridedRows stack) {
    const Matrix seen = flat_outputs();
    posterior_flat_.resize(flat_.rows(), stack.cols());
    for (Index k = 0; k < obs_noise_.count(); ++k) posterior_flat_.col(k) = seen.col(obs_noise_.seen()[k]);
    posterior_flat_.rightCols(size_) = flat_;
    pivots_ = eliminate_flat(posterior_flat_, stack, obs_noise_.count());
    for (Index k = 0; k < sizes.outputs; ++k) variances_[k] += seen.col(k).isZero(0) ? 0 : kInfinity;
  }

  void prepare_gain(const Report& report) {
    const Index count = obs_noise_.count();
    variances_ = seen_.slope.colwise().squaredNorm() + seen_.rest.colwise().squaredNorm() +
                 obs_noise_.deviations().cwiseAbs2().transpose();
    if (report.predicted_cov) {
      const Report full{.predicted_cov = report.predicted_cov};
      full.set_prediction(seen_.mean,
                          (Matrix(size_ + seen_.rest.rows(), sizes.outputs) << seen_.slope, seen_.rest).finished());
      obs_noise_.widen(full);
    }
    floors_.resize(count);
    for (Index k = 0; k < count; ++k) {
      const Index output = obs_noise_.seen()[k];
      floors_[k] =
          obs_noise_.root()(k, k) > 0 ? 0 : kRounding * (std::sqrt(variances_[output]) + std::abs(seen_.mean[output]));
    }
    has_exact_rows_ |= !floors_.isZero(0);
    if (r_ != 1) predictive_root_ = joint_root(1, false);
    const StridedRows joint = joint_root(1 / std::sqrt(r_), true);
    innovation_root_ = joint.topLeftCorner(count, count);
    gain_ = joint.topRightCorner(count, size_);
    posterior_root_ = joint.bottomRightCorner(size_, size_);
    log_scale_ = 0;
    for (Index k = 0; k < count; ++k) {
      const double pivot = (r_ != 1 ? predictive_root_ : innovation_root_)(k, k);
      if (pivot != 0) log_scale_ -= std::log(pivot) + 0.5 * std::log(2 * std::numbers::pi);
    }
    if (s_ != 0 && count > 0) reshape_gain();
  }

  /// In the innovation's whitened directions, scales the gain by what the share of noise in each calls for.
  void reshape_gain() {
    const Index count = obs_noise_.count();
    Matrix noise(count + seen_.rest.rows(), count), shares(count, count), directions;
    noise.topRows(count) = obs_noise_.root() / std::sqrt(r_);
    for (Index k = 0; k < count; ++k) noise.col(k).tail(seen_.rest.rows()) = seen_.rest.col(obs_noise_.seen()[k]);
    whiten_rows(innovation_root_, noise);
    multiply_transposed(noise, noise, shares);
    Vector values;
    symmetric_eigen(shares, values, directions);
    Matrix turned(count, size_);
    multiply_transposed(directions, gain_, turned);
    for (Index k = 0; k < count; ++k) turned.row(k) *= gain_factor(values[k], r_, s_);
    multiply(directions, turned, gain_);
  }

  double move_mean(const Observation& row) {
    const Index count = obs_noise_.count();
    innovation_.resize(count);
    for (Index k = 0; k < count; ++k) {
      const Index output = obs_noise_.seen()[k];
      innovation_[k] = wrapped(row.y[output] - seen_.mean[output], periods[output]);
    }
    if (r_ != 1) whiten(predictive_root_, (surprise_ = innovation_).data());
    if (whiten(innovation_root_, innovation_.data(), floors_.data()) > 1e5) {
      throw NumericalError(row.time, "an exact observation contradicts what is exactly known. Give it some variance.");
    }
    double squares = 0;
    auto flat = pivots_.begin();
    for (Index k = 0; k < count; ++k) {
      const double entry = (r_ != 1 ? surprise_ : innovation_)[k];
      // An entry that only fixes a flat direction holds no surprise.
      flat != pivots_.end() && flat->column == k ? void(++flat) : void(squares += entry * entry);
    }
    if (!std::isfinite(squares + log_scale_)) {
      throw NumericalError(
          row.time, "the predicted outputs are not finite. Check the domain of observe, and give the model bounds.");
    }
    add_transposed_product(gain_, innovation_.data(), belief_.mean.data());
    confine();
    return log_scale_ - squares / 2;
  }

  /// A row can take the mean far from the sigma points, to where their fit is wrong.
  double move_mean_and_check(const Observation& row) {
    Vector moved = -belief_.mean;
    const double log_density = move_mean(row);
    if (!warning.empty()) return log_density;
    whiten(belief_.root, (moved += belief_.mean).data());
    level_.refresh(belief_.mean.data(), row.time, row.u);
    for (const Index output : obs_noise_.seen()) {
      const double value = level_.values()[output], noise = obs_noise_.deviations()[output];
      const double miss = wrapped(value - seen_.mean[output] - seen_.slope.col(output).dot(moved), periods[output]);
      const double allowed =
          noise * noise / r_ + seen_.rest.col(output).squaredNorm() + 1e-4 * seen_.slope.col(output).squaredNorm();
      if (miss * miss <= kMostMiss * kMostMiss * allowed) continue;
      warning = "At t = " + to_text(row.time) +
                " no Gaussian belief fitted the observation, since observe bends too much across it. Give a tighter "
                "prior, or leave method out.";
    }
    return log_density;
  }

  bool has_converged() const {
    if (last_posterior_.size() == 0) return false;
    for (Index k = 0; k < size_; ++k) {
      const auto column = posterior_root_.col(k);
      if ((column - last_posterior_.col(k)).squaredNorm() > 4e-29 * column.squaredNorm()) return false;
    }
    return true;
  }

  std::shared_ptr<const System> system_;
  Index size_;
  double r_, s_;
  bool smoothing_, bounded_, exact_, affine_, by_points_;
  Owned<Predictor> predictor_;
  std::vector<Owned<Predictor>> resets_;
  ObservationNoise obs_noise_;
  Coefficients slopes_, level_;
  PointMap at_points_;

  Belief belief_;
  /// The rows of its root that are still diffuse, and those that the row in hand leaves and uses up.
  Matrix flat_, posterior_flat_;
  std::vector<FlatPivot> pivots_;
  /// Predictions since the last update.
  Index moves_ = 0;
  /// While settled, `other_root_` is the predicted root after an update and the updated one after a prediction.
  bool settled_ = false, has_exact_rows_ = false;
  Matrix other_root_, last_posterior_;

  Image moved_, seen_;
  Matrix points_, values_, predictive_root_, innovation_root_, gain_, posterior_root_;
  Vector variances_, floors_, innovation_, surprise_, cached_;
  double log_scale_ = 0;
  Triangulariser triangulariser_;

  std::vector<double> gated_;
  GaussianSmoother smoother_;
};

}  // namespace

KalmanPlan kalman_plan(const FilterSetup& setup, double r, double s, bool linearised, double gate) {
  Terms terms(*setup.system);
  return plan_of(Kalman(setup, terms, r, s, linearised, gate));
}

}  // namespace driftwell
