#include "filters/gaussian/kalman.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/gaussian/diffuse.hpp"
#include "filters/observation_noise.hpp"

namespace driftwell {
namespace {

/// What is left of a variable, relative to its whole spread, that can only be rounding.
constexpr double kRounding = 1e-13;
/// Exact rows can shrink a direction step by step to nothing, and a smoother magnifies its rounding on the way back.
/// Dropping it at the root of epsilon balances the two errors.
constexpr double kLeastSmoothed = 1e-8;
/// In deviations.
constexpr double kMostMiss = 5;
constexpr int kMostRefits = 50;

Owned<Predictor> predictor_of(const FilterSetup& setup, Terms& terms, bool linearised) {
  const Jumps& jumps = setup.system->jumps;
  if (!jumps.step)
    return Owned(has_exact_transition(terms) ? exact_predictor(terms)
                                             : nonlinear_predictor(setup.system, setup.dim, linearised, setup.dt));
  const Exprs w = terms.graph.variables(terms.noises());
  return Owned(map_predictor(setup.system, terms, terms.call(*jumps.step, terms.x, terms.t),
                             jacobian(terms.noise(terms.x, terms.t, w), w), jumps.period, linearised));
}

/// For the totals, and then each event.
std::vector<Owned<Predictor>> resets_of(const FilterSetup& setup, Terms& terms, bool linearised) {
  std::vector<Owned<Predictor>> resets;
  const auto add = [&](const Exprs& next) {
    resets.emplace_back(map_predictor(setup.system, terms, next, {}, 0, linearised));
  };
  const Jumps& jumps = setup.system->jumps;
  if (jumps.totals.empty() && jumps.events.empty()) return resets;
  Exprs cleared = terms.x;
  for (const Index total : jumps.totals) cleared[total] = terms.graph.zero();
  add(cleared);
  for (const Event& event : jumps.events) add(terms.call(event.reset, terms.x, terms.t));
  return resets;
}

class Kalman : public Filter {
 public:
  Kalman(const FilterSetup& setup, Terms& terms, double r, double s, bool linearised)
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
        resets_(resets_of(setup, terms, linearised)),
        obs_noise_(*system_),
        slopes_(terms, by_points_ ? Exprs{} : jacobian(outputs(terms), terms.x)),
        level_(terms, outputs(terms)),
        at_points_(terms, by_points_ ? outputs(terms) : Exprs{}, 2 * size_ + 1) {
    cost = double((exact_ ? 1 : 10) * (size_ + sizes.outputs) * size_ * size_) / 8 + (exact_ ? 100 : 3000);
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

  double update(const Observation& row, const Report& report, Context) override {
    const bool changed =
        obs_noise_.read(row, belief_.mean.data()) | slopes_.refresh(belief_.mean.data(), row.time, row.u);
    const bool repeats = settled_ && moves_ == 1 && !changed && !report.predicted_cov;
    settled_ = repeats;
    predict_outputs(row, !repeats);
    if (!repeats) prepare_gain(report);
    copy(seen_.mean.data(), sizes.outputs, report.predicted);
    copy(variances_.data(), sizes.outputs, report.predicted_var);
    const double log_density = by_points_ && s_ == 0 ? move_mean_and_refit(row) : move_mean(row);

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
    if (smoothing_) links_at_row_.push_back(std::ssize(links_));
    copy(belief_.mean.data(), sizes.shown, report.mean);
    copy(cached_.data(), sizes.shown, report.std);
    copy(cached_.data() + sizes.shown, sizes.dim * sizes.dim, report.cov);
    report_flat(flat_, sizes, report);
    return log_density;
  }

  void smooth(const Report& report, Context context) override {
    Belief belief = belief_;
    Matrix carried(size_, size_);
    for (Index row = std::ssize(links_at_row_) - 1; row >= 0; --row) {
      for (; std::ssize(links_) > links_at_row_[row]; links_.pop_back()) {
        const Link& link = links_.back();
        const Vector surprise = belief.mean - link.after;
        belief.mean = link.before;
        add_transposed_product(link.gain, surprise.data(), belief.mean.data());
        multiply(belief.root, link.gain, carried);
        triangulariser_.stack(2 * size_, size_) << carried, link.rest;
        belief.root = triangulariser_.reduce();
        if (flat_.rows() + link.flat.rows() > 0) carry_flat_back(link);
        context.pacer.tick(cost);
      }
      belief_.mean = belief.mean;
      confine();
      report.at(row, sizes).set_belief(sizes, belief_.mean.data(), belief.root);
      report_flat(flat_, sizes, report.at(row, sizes));
    }
  }

 private:
  /// The state before a prediction, given the state after it: before + gain' (state - after), with the root `rest`.
  struct Link {
    Vector before, after;
    Matrix gain, rest, flat = {};
  };

  void carry_flat_back(const Link& link) {
    Matrix rows(flat_.rows() + link.flat.rows(), size_);
    rows.topRows(flat_.rows()) = flat_.lazyProduct(link.gain);
    if (link.flat.rows() > 0) rows.bottomRows(link.flat.rows()) = link.flat;
    flat_ = rows;
    tidy_flat(flat_, flat_.cwiseAbs().maxCoeff());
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

  /// Links the belief to its image, whose flat rows are `flat`. Returns the image's root, if there are none.
  Matrix link(const Matrix& flat) {
    StridedRows stack = triangulariser_.stack(size_ + moved_.rest.rows(), 2 * size_);
    stack.leftCols(size_) << moved_.slope, moved_.rest;
    stack.topRightCorner(size_, size_) = belief_.root;
    const Vector floors = (has_exact_rows_ ? kLeastSmoothed : kRounding) * stack.leftCols(size_).colwise().norm();
    Matrix both(flat.rows(), 2 * size_);
    if (flat.rows() > 0) both << flat, flat_;
    const std::vector<FlatPivot> pivots =
        flat.rows() > 0 ? eliminate_flat(both, stack, size_) : std::vector<FlatPivot>();
    const StridedRows joint = triangulariser_.reduce(floors);
    insert_pivots(pivots, joint);
    Matrix root = joint.topLeftCorner(size_, size_);
    links_.push_back(
        {belief_.mean, moved_.mean, joint.topRightCorner(size_, size_), joint.bottomRightCorner(size_, size_), both});
    back_substitute(root, links_.back().gain);
    return root;
  }

  void absorb(Predictor& predictor) {
    const bool is_flat = flat_.rows() > 0;
    Matrix flat = is_flat ? predictor.carried(flat_) : Matrix();
    if (is_flat) flat = (flat.array().abs() > kRounding * flat.cwiseAbs().maxCoeff()).select(flat, 0.0);
    if (smoothing_) other_root_ = link(flat);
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
      if (smoothing_) links_.back().gain.row(k) *= excess;
    }
  }

  void fit_outputs(const Observation& row, const Vector& mean, const Matrix& root) {
    points_.resize(2 * size_ + 1, size_);
    values_.resize(points_.rows(), sizes.outputs);
    const Vector radii = place_points(mean, root, *system_, points_);
    at_points_(points_, row.time, row.u, values_);
    for (Index k = 0; k < sizes.outputs; ++k) {
      const double centre = values_(0, k);
      for (Index i = 1; periods[k] > 0 && i < values_.rows(); ++i)
        values_(i, k) = centre + wrapped(values_(i, k) - centre, periods[k]);
    }
    summarise_points(values_, radii, seen_);
  }

  void predict_outputs(const Observation& row, bool with_spread) {
    if (by_points_) return fit_outputs(row, belief_.mean, belief_.root);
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

  /// How a state fares as the outcome of an update from `prior`.
  struct Verdict {
    /// Twice the negative log of the posterior density, less a constant.
    double cost;
    /// Whether the outputs there are as their linear fit says, within its own errors.
    bool fits;
  };
  Verdict judge(const Observation& row, const Vector& prior, const Vector& state) {
    level_.refresh(state.data(), row.time, row.u);
    Vector moved = state - prior, errors(obs_noise_.count());
    whiten(belief_.root, moved.data());
    bool fits = true;
    for (Index k = 0; k < obs_noise_.count(); ++k) {
      const Index output = obs_noise_.seen()[k];
      const double value = level_.values()[output], noise = obs_noise_.deviations()[output];
      const double miss = wrapped(value - seen_.mean[output] - seen_.slope.col(output).dot(moved), periods[output]);
      fits &= miss * miss <= kMostMiss * kMostMiss * (noise * noise / r_ + seen_.rest.col(output).squaredNorm());
      errors[k] = wrapped(row.y[output] - value, periods[output]);
    }
    whiten(obs_noise_.root(), errors.data());
    return {moved.squaredNorm() + r_ * errors.squaredNorm(), fits};
  }

  /// A row can take the mean far from the sigma points, to where their fit is wrong. The update is then made again
  /// from the prior, with the fit taken about the posterior (Garcia-Fernandez et al., 2015), until that settles.
  double move_mean_and_refit(const Observation& row) {
    const Vector prior = belief_.mean;
    double log_density = move_mean(row);
    Verdict verdict = judge(row, prior, belief_.mean);
    if (verdict.fits || (obs_noise_.root().diagonal().array() == 0).any()) return log_density;
    Vector centre = prior, step;
    double cost = judge(row, prior, prior).cost;
    for (int round = 0; round < kMostRefits; ++round) {
      // The mean is not the mode, so a step may cost a little.
      step = belief_.mean - centre;
      for (int halving = 0; !(verdict.cost <= cost + double(size_ + 3)) && halving < 60; ++halving)
        verdict = judge(row, prior, centre + (step /= 2));
      centre += step;
      cost = verdict.cost;
      const Matrix root = posterior_root_;
      fit_outputs(row, centre, root);
      back_substitute(root, seen_.slope);
      seen_.mean += seen_.slope.transpose() * (prior - centre);
      const Matrix slopes = seen_.slope;
      multiply(belief_.root, slopes, seen_.slope);
      belief_.mean = prior;
      prepare_gain({});
      log_density = move_mean(row);
      verdict = judge(row, prior, belief_.mean);
      whiten(posterior_root_, (step = belief_.mean - centre).data());
      if (step.norm() < 1e-5) break;
    }
    if (!verdict.fits && warning.empty()) {
      warning = "At t = " + to_text(row.time) +
                " no Gaussian belief fitted the observation, since observe bends too much across it. Give a tighter "
                "prior, or use Particle or GridFilter.";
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

  std::vector<Link> links_;
  std::vector<Index> links_at_row_;
};

}  // namespace

KalmanPlan kalman_plan(const FilterSetup& setup, double r, double s, bool linearised) {
  Terms terms(*setup.system);
  return plan_of(Kalman(setup, terms, r, s, linearised));
}

}  // namespace driftwell
