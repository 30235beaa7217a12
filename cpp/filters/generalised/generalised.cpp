#include "filters/generalised/generalised.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/generalised/descent.hpp"
#include "filters/generalised/window.hpp"

namespace driftwell {
namespace {

/// The weight of the newest row in the running averages of the error bars, the variances and the rates' scores.
constexpr double kErrorWeight = 1.0 / 8, kSlowWeight = 1.0 / 100;

/// One solution of the filter's equation.
struct Track {
  double rate;
  Vector mu;
  double score = 0;
  Controller<double> controller{.proposal = 0.1};
};

class Generalised : public Filter {
 public:
  Generalised(const FilterSetup& setup, GeneralisedModel model, const GeneralisedOptions& options)
      : Filter(setup),
        model_(std::make_shared<const GeneralisedModel>(std::move(model))),
        options_(options),
        dt_(setup.dt),
        energy_(*model_),
        size_(energy_.size()),
        outputs_(model_->system.outputs()),
        window_(model_->system.periods, model_->obs_order, options.lookahead, options.embedding),
        units_(size_) {
    const Index dim = setup.dim, shown = setup.shown;
    sizes.outputs = outputs_ * (options.embedding ? 1 : model_->obs_order + 1);
    sizes.extras = 3 + size_ * (2 + options.keep_cov * size_);
    periods.resize(sizes.outputs);
    for (Index j = 0; j < size_; ++j) {
      if (energy_.entries()[j].order == 0) levels_.push_back(j);
    }
    scales_.setOnes(shown);
    gap_cov_.setZero(shown, shown);
    reference_mean_.resize(shown);
    reference_std_.resize(shown);
    reference_cov_.resize(dim, dim);
  }

  void start(Params params, const GeneralisedStart& prior) {
    energy_.load(params, prior.noises);
    if (prior.companion) companion_.reset(prior.companion->clone().release());
    if (!companion_ || !options_.embedding) advice = nullptr;
    prior_deviations_ = prior.deviations;
    Vector mu = Vector::Zero(size_);
    mu.head(sizes.dim) = prior.mean;
    mu.tail(prior.noises.cause_mean.size()) = prior.noises.cause_mean;
    if (options_.rate > 0) tracks_.push_back({options_.rate, mu});
    for (double power = -1.5; options_.rate == 0 && power <= 5; power += 0.5)
      tracks_.push_back({std::pow(10, power), mu});
    best_ = tracks_.size() / 2;
    cost =
        double(std::ssize(tracks_) * options_.substeps * size_ * size_ * size_) + (companion_ ? companion_->cost : 0);
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Generalised>(*this); }

  // The steps up to a row need that row, so they wait for it.
  void predict(double from, double to, const double* u, Context context) override {
    if (companion_) companion_->predict(from, to, u, context);
    pending_.push_back({from, to, {u, u + sizes.inputs}});
  }

  double update(const Observation& row, const Report& report, Context context) override {
    double log_density = companion_ ? follow_companion(row, report, context) : 0;
    if (!companion_) log_density = predict_row(row, report);
    window_.take(row);
    unit_ = window_.unit() > 0 ? window_.unit() : 1;
    for (Index j = 0; j < size_; ++j) {
      const auto& entry = energy_.entries()[j];
      units_[j] = entry.order ? units_[j - (entry.variable < sizes.dim ? sizes.dim : model_->causes())] / unit_
                              : scales_[entry.variable];
    }
    const double informed = window_.embed(row, y_);
    for (Track& track : tracks_) {
      for (const auto& [from, to, known] : pending_) {
        const double split = informed - from < 1e-6 * unit_ ? from : std::min(informed, to);
        advance(track, from, split, known.data(), row.time, false, context);
        advance(track, split, to, known.data(), row.time, true, context);
      }
    }
    pending_.clear();
    choose_track(row.time);
    write(row, report);
    ++rows_;
    return log_density;
  }

  void smooth(std::span<const Report>, Context) override { expect(false, "a filter that smooths"); }
  void forget_row() override {}

  void transfer(Archive archive) override {
    if (companion_) companion_->transfer(archive.within("companion"));
    window_.transfer(archive.within("window"));
    for (Index k = 0; Track& track : tracks_) {
      const Archive own = archive.within("track", k++);
      own("mu", track.mu);
      own("score", track.score);
      own("step", track.controller.proposal);
    }
    archive("best", best_);
    archive("rows", rows_);
    archive("prior_deviations", prior_deviations_);
    archive("scales", scales_);
    archive("scaled", scaled_);
    archive("gap_cov", gap_cov_);
    archive.optional("root", root_, size_, size_);
    Archive::require(best_ < tracks_.size() && (rows_ == 0 || root_.size() > 0), "best");
  }

 private:
  struct Interval {
    double from, to;
    std::vector<double> known;
  };

  /// At first, rows count in proportion to their number, which soon forgets a wrong start.
  double slow_weight() const { return std::max(kSlowWeight, 2 / double(rows_ + 2)); }

  double follow_companion(const Observation& row, const Report& report, Context context) {
    Report own{reference_mean_.data(), reference_std_.data(), reference_cov_.data()};
    if (options_.embedding) {
      own.predicted = report.predicted;
      own.predicted_var = report.predicted_var;
      own.predicted_cov = report.predicted_cov;
    } else
      predict_row(row, report);
    const double log_density = companion_->update(row, own, context);
    if (options_.rate > 0) return log_density;
    // The gradient is taken in units of each variable's usual uncertainty, which frees the rate from the model's units.
    const double weight = slow_weight();
    for (Index k = 0; k < sizes.shown; ++k) {
      if (reference_std_[k] > 0)
        scales_[k] = scaled_ ? scales_[k] * std::pow(reference_std_[k] / scales_[k], weight) : reference_std_[k];
    }
    scaled_ = scaled_ || (reference_std_.array() > 0).all();
    return log_density;
  }

  /// Without a companion, a row is predicted by the Taylor polynomial and the Laplace covariance of the row before.
  double predict_row(const Observation& row, const Report& report) {
    Vector mu = tracks_[best_].mu, scratch;
    const double span = pending_.empty() ? 0 : row.time - pending_[0].from;
    const auto& entries = energy_.entries();
    for (Index j = 0; j < size_; ++j) {
      double weight = 1;
      for (Index k = entries[j].next; k >= 0; k = entries[k].next)
        mu[j] += (weight *= span / double(entries[k].order - entries[j].order)) * mu[k];
    }
    energy_.evaluate(mu, row.time, row.u, Vector::Ones(size_));
    if (report.predicted_cov) std::fill_n(report.predicted_cov, sizes.outputs * sizes.outputs, 0);
    double log_density = 0;
    for (Index k = 0; k < sizes.outputs; ++k) {
      Vector slope = energy_.output_slope(k);
      for (Index j = size_ - 1; j >= 0; --j) {
        double weight = slope[j];
        for (Index i = entries[j].next; i >= 0 && weight != 0; i = entries[i].next)
          slope[i] += weight *= span / double(entries[i].order - entries[j].order);
      }
      scratch.resize(size_);
      if (rows_)
        multiply(root_, slope, scratch);
      else
        scratch = slope.head(sizes.dim).cwiseProduct(prior_deviations_);
      const double variance = scratch.squaredNorm() + energy_.error_variances()[k % outputs_] *
                                                          energy_.priors().obs_cov(k / outputs_, k / outputs_);
      const double mean = energy_.outputs()[k], miss = wrapped(row.y[k] - mean, periods[k]);
      if (!std::isnan(row.y[k]))
        log_density -= (miss * miss / variance + std::log(2 * std::numbers::pi * variance)) / 2;
      if (report.predicted) {
        report.predicted[k] = mean;
        report.predicted_var[k] = variance;
      }
      if (report.predicted_cov) report.predicted_cov[k * (sizes.outputs + 1)] = variance;
    }
    return log_density;
  }

  Vector fallback() const {
    const Vector noise = 1e6 * unit_ * energy_.noise_variances().cwiseSqrt();
    return (prior_deviations_.array() > 0).select(prior_deviations_, noise).cwiseQuotient(units_.head(sizes.dim));
  }

  /// D mu - rate grad F, in units, with the energy left linearised there.
  void rates(const Track& track, const Vector& mu, double time, const double* known, const Embedded& y, VectorRef out) {
    energy_.linearise(mu, time, known, y, units_);
    out.setZero();
    add_transposed_product(energy_.slopes(), energy_.errors().data(), out.data());
    if (energy_.is_curved() && energy_.factor(fallback())) energy_.add_log_det_gradient(units_, out);
    out *= -track.rate;
    for (Index j = 0; j < size_; ++j) {
      if (const Index next = energy_.entries()[j].next; next >= 0) out[j] += mu[next] / units_[next];
    }
  }

  void advance(Track& track, double from, double to, const double* known, double row_time, bool informed,
               Context context) {
    if (to <= from) return;
    const auto embedded_at = [&](double time) -> const Embedded& {
      moving_ = y_;
      informed ? moving_.shift(time - row_time) : moving_.counts.assign(outputs_, 0);
      return moving_;
    };
    if (options_.fehlberg) {
      Vector z = track.mu.cwiseQuotient(units_);
      const Rate field = [&](double tau, const double* at, double* out) {
        const double time = from + tau * unit_;
        rates(track, ConstVectorMap(at, size_).cwiseProduct(units_), time, known, embedded_at(time),
              VectorMap(out, size_));
      };
      fehlberg(field, (to - from) / unit_, 1e-7, z, track.controller, context, from);
      track.mu = z.cwiseProduct(units_);
      return confine(track);
    }
    const Index steps = step_count(to - from, std::min(unit_ / double(options_.substeps), dt_));
    const double h = (to - from) / double(steps);
    forcing_.resize(size_, model_->obs_order + 1);
    matrix_.resize(size_, size_);
    change_.resize(size_);
    for (Index k = 0; k < steps && track.mu.allFinite(); ++k) {
      const double time = from + double(k) * h;
      rates(track, track.mu, time, known, embedded_at(time), forcing_.col(0));
      energy_.output_motion(moving_, unit_, motion_);
      multiply_transposed(energy_.slopes().topRows(energy_.output_rows()), motion_,
                          forcing_.rightCols(model_->obs_order));
      forcing_.rightCols(model_->obs_order) *= -track.rate;
      multiply_transposed(energy_.slopes(), energy_.slopes(), matrix_);
      matrix_ *= -track.rate;
      for (Index j = 0; j < size_; ++j) {
        if (const Index next = energy_.entries()[j].next; next >= 0) matrix_(j, next) += 1;
      }
      change_.setZero();
      exponential_.advance(matrix_, forcing_, h / unit_, change_);
      track.mu += change_.cwiseProduct(units_);
      confine(track);
      context.pacer.tick(double(size_ * size_ * size_));
    }
  }

  void confine(Track& track) const {
    for (Index k = 0; k < sizes.dim; ++k)
      track.mu[k] = std::clamp(track.mu[k], model_->system.lower[k], model_->system.upper[k]);
  }

  Vector gap_of(const Track& track) const { return track.mu(levels_) - reference_mean_; }

  /// Free energy picks rates badly. The track that has lately stayed nearest the companion is as good as the best.
  void choose_track(double time) {
    if (options_.rate > 0) {
      if (std::isfinite(tracks_[0].mu.squaredNorm())) return;
      throw NumericalError(time, "the generalised filter diverged. Try rate=\"auto\", more substeps or a lower order.");
    }
    const double weight = slow_weight();
    for (Track& track : tracks_) {
      double distance = gap_of(track).cwiseQuotient(scales_).squaredNorm();
      if (!(distance < 1e8 && track.mu.allFinite())) {
        track.mu.setZero();
        track.mu(levels_) = reference_mean_;
        distance = 1e8;
      }
      track.score += weight * (distance - track.score);
    }
    best_ = std::ranges::min_element(tracks_, {}, &Track::score) - tracks_.begin();
  }

  void write(const Observation& row, const Report& report) {
    const Track& track = tracks_[best_];
    energy_.linearise(track.mu, row.time, row.u, y_, units_);
    const bool full_window = std::ranges::min(y_.counts) > model_->obs_order;
    if (!energy_.factor(fallback()) && full_window && !options_.calibrated && warning.empty()) {
      warning = "At t = " + to_text(row.time) +
                " the energy's Hessian is singular, so the Laplace errors fall back on the prior. Raise obs_order, or "
                "use calibrated errors.";
    }
    const Matrix& root = energy_.inverse_root();
    root_ = root * units_.asDiagonal();
    const Vector levels = track.mu(levels_);
    if (options_.calibrated) {
      const Vector gap = gap_of(track);
      const double weight = std::max(kErrorWeight, 1 / double(rows_ + 1));
      for (Index k = 0; k < sizes.shown; ++k) gap_cov_.col(k) += weight * (gap[k] * gap - gap_cov_.col(k));
      if (report.mean) {
        VectorMap(report.mean, sizes.shown) = levels;
        VectorMap(report.std, sizes.shown) = (reference_std_.cwiseAbs2() + gap_cov_.diagonal()).cwiseSqrt();
      }
      if (report.cov)
        Eigen::Map<Matrix>(report.cov, sizes.dim, sizes.dim) =
            reference_cov_ + gap_cov_.topLeftCorner(sizes.dim, sizes.dim);
    } else {
      matrix_.resize(size_, sizes.shown);
      for (Index k = 0; k < sizes.shown; ++k) matrix_.col(k) = root_.col(levels_[k]);
      report.set_belief(sizes, levels.data(), matrix_);
    }
    if (!report.extras) return;
    const double entropy =
        units_.array().log().sum() + (double(size_) * std::log(2 * std::numbers::pi) - energy_.log_det()) / 2;
    matrix_.resize(size_, energy_.output_rows());
    multiply(root, energy_.slopes().topRows(energy_.output_rows()).transpose(), matrix_);
    report.extras[0] = energy_.misfit() + energy_.surprise() - entropy;
    report.extras[1] = -energy_.misfit() - matrix_.squaredNorm() / 2;
    report.extras[2] = track.rate;
    double* const coords = report.extras + 3;
    Report{coords, coords + size_, options_.keep_cov ? coords + 2 * size_ : nullptr}.set_belief({size_, size_, 0},
                                                                                                track.mu.data(), root_);
  }

  std::shared_ptr<const GeneralisedModel> model_;
  GeneralisedOptions options_;
  double dt_;
  Energy energy_;
  Index size_, outputs_;
  Window window_;
  Owned<Filter> companion_{nullptr};
  Vector prior_deviations_;
  /// Where mu holds the states and causes themselves.
  std::vector<Index> levels_;

  std::vector<Track> tracks_;
  std::size_t best_ = 0;
  std::vector<Interval> pending_;
  Index rows_ = 0;
  /// The units of time, of each state and cause, and of each entry of mu.
  double unit_ = 1;
  Vector scales_, units_;
  bool scaled_ = false;
  Vector reference_mean_, reference_std_;
  Matrix reference_cov_, gap_cov_;
  /// Of the Laplace covariance at the last row.
  Matrix root_;

  Embedded y_, moving_;
  Matrix matrix_, forcing_, motion_;
  Vector change_;
  StiffExponential exponential_;
};

}  // namespace

FilterPlan<GeneralisedStart> generalised_plan(GeneralisedModel model, const GeneralisedOptions& options, double dt) {
  const Index dim = model.system.dim();
  const FilterSetup setup{std::make_shared<const System>(model.system), dim, dim + model.causes(), dt, false};
  return plan_of(Generalised(setup, std::move(model), options));
}

}  // namespace driftwell
