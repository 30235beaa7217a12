#include "filters/generalised/generalised.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/generalised/descent.hpp"
#include "filters/generalised/window.hpp"

namespace driftwell {
namespace {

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
    sizes.outputs = outputs_ * (options.embedding ? 1 : model_->obs_order + 1);
    sizes.extras = 2 + size_ * (2 + options.keep_cov * size_);
    periods.resize(sizes.outputs);
    for (Index j = 0; j < size_; ++j) {
      if (energy_.entries()[j].order == 0) levels_.push_back(j);
    }
    advice = nullptr;
    cost = double(options_.substeps * size_ * size_ * size_);
  }

  void start(Params params, const GeneralisedStart& prior) {
    energy_.load(params, prior.noises);
    prior_deviations_ = prior.deviations;
    mu_.setZero(size_);
    mu_.head(sizes.dim) = prior.mean;
    mu_.tail(prior.noises.cause_mean.size()) = prior.noises.cause_mean;
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Generalised>(*this); }

  // The steps up to a row need that row, so they wait for it.
  void predict(double from, double to, const double* u, Context) override {
    pending_.push_back({from, to, {u, u + sizes.inputs}});
  }

  double update(const Observation& row, const Report& report, Context context) override {
    const double log_density = predict_row(row, report);
    window_.take(row);
    unit_ = window_.unit() > 0 ? window_.unit() : 1;
    for (Index j = 0; j < size_; ++j) {
      const auto& entry = energy_.entries()[j];
      units_[j] = entry.order ? units_[j - (entry.variable < sizes.dim ? sizes.dim : model_->causes())] / unit_ : 1;
    }
    const double informed = window_.embed(row, y_);
    for (const auto& [from, to, known] : pending_) {
      const double split = informed - from < 1e-6 * unit_ ? from : std::min(informed, to);
      advance(from, split, known.data(), row.time, false, context);
      advance(split, to, known.data(), row.time, true, context);
    }
    pending_.clear();
    if (!std::isfinite(mu_.squaredNorm()))
      throw NumericalError(row.time, "the generalised filter diverged. Leave rate out, or take more substeps.");
    write(row, report);
    ++rows_;
    return log_density;
  }

  void smooth(std::span<const Report>, Context) override { expect(false, "a filter that smooths"); }
  void forget_row() override {}

  void transfer(Archive archive) override {
    window_.transfer(archive.within("window"));
    archive("mu", mu_);
    archive("step", controller_.proposal);
    archive("rows", rows_);
    archive("prior_deviations", prior_deviations_);
    archive.optional("root", root_, size_, size_);
    Archive::require(rows_ == 0 || root_.size() > 0, "root");
  }

 private:
  struct Interval {
    double from, to;
    std::vector<double> known;
  };

  /// By the Taylor polynomial and the Laplace covariance of the row before.
  double predict_row(const Observation& row, const Report& report) {
    Vector mu = mu_, scratch;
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
  void rates(const Vector& mu, double time, const double* known, const Embedded& y, VectorRef out) {
    energy_.linearise(mu, time, known, y, units_);
    out.setZero();
    add_transposed_product(energy_.slopes(), energy_.errors().data(), out.data());
    if (energy_.is_curved() && energy_.factor(fallback())) energy_.add_log_det_gradient(units_, out);
    out *= -options_.rate;
    for (Index j = 0; j < size_; ++j) {
      if (const Index next = energy_.entries()[j].next; next >= 0) out[j] += mu[next] / units_[next];
    }
  }

  void advance(double from, double to, const double* known, double row_time, bool informed, Context context) {
    if (to <= from) return;
    const auto embedded_at = [&](double time) -> const Embedded& {
      moving_ = y_;
      informed ? moving_.shift(time - row_time) : moving_.counts.assign(outputs_, 0);
      return moving_;
    };
    if (options_.fehlberg) {
      Vector z = mu_.cwiseQuotient(units_);
      const Rate field = [&](double tau, const double* at, double* out) {
        const double time = from + tau * unit_;
        rates(ConstVectorMap(at, size_).cwiseProduct(units_), time, known, embedded_at(time), VectorMap(out, size_));
      };
      fehlberg(field, (to - from) / unit_, 1e-7, z, controller_, context, from);
      mu_ = z.cwiseProduct(units_);
      return confine();
    }
    const Index steps = step_count(to - from, std::min(unit_ / double(options_.substeps), dt_));
    const double h = (to - from) / double(steps);
    forcing_.resize(size_, model_->obs_order + 1);
    matrix_.resize(size_, size_);
    change_.resize(size_);
    for (Index k = 0; k < steps && mu_.allFinite(); ++k) {
      const double time = from + double(k) * h;
      rates(mu_, time, known, embedded_at(time), forcing_.col(0));
      energy_.output_motion(moving_, unit_, motion_);
      multiply_transposed(energy_.slopes().topRows(energy_.output_rows()), motion_,
                          forcing_.rightCols(model_->obs_order));
      forcing_.rightCols(model_->obs_order) *= -options_.rate;
      multiply_transposed(energy_.slopes(), energy_.slopes(), matrix_);
      matrix_ *= -options_.rate;
      for (Index j = 0; j < size_; ++j) {
        if (const Index next = energy_.entries()[j].next; next >= 0) matrix_(j, next) += 1;
      }
      change_.setZero();
      exponential_.advance(matrix_, forcing_, h / unit_, change_);
      mu_ += change_.cwiseProduct(units_);
      confine();
      context.pacer.tick(double(size_ * size_ * size_));
    }
  }

  void confine() {
    for (Index k = 0; k < sizes.dim; ++k) mu_[k] = std::clamp(mu_[k], model_->system.lower[k], model_->system.upper[k]);
  }

  void write(const Observation& row, const Report& report) {
    energy_.linearise(mu_, row.time, row.u, y_, units_);
    const bool full_window = std::ranges::min(y_.counts) > model_->obs_order;
    if (!energy_.factor(fallback()) && full_window && warning.empty()) {
      warning = "At t = " + to_text(row.time) +
                " the energy's Hessian is singular, so the Laplace errors fall back on the prior. Raise obs_order, or "
                "leave rate out.";
    }
    const Matrix& root = energy_.inverse_root();
    root_ = root * units_.asDiagonal();
    const Vector levels = mu_(levels_);
    matrix_.resize(size_, sizes.shown);
    for (Index k = 0; k < sizes.shown; ++k) matrix_.col(k) = root_.col(levels_[k]);
    report.set_belief(sizes, levels.data(), matrix_);
    if (!report.extras) return;
    const double entropy =
        units_.array().log().sum() + (double(size_) * std::log(2 * std::numbers::pi) - energy_.log_det()) / 2;
    matrix_.resize(size_, energy_.output_rows());
    multiply(root, energy_.slopes().topRows(energy_.output_rows()).transpose(), matrix_);
    report.extras[0] = energy_.misfit() + energy_.surprise() - entropy;
    report.extras[1] = -energy_.misfit() - matrix_.squaredNorm() / 2;
    double* const coords = report.extras + 2;
    Report{coords, coords + size_, options_.keep_cov ? coords + 2 * size_ : nullptr}.set_belief({size_, size_, 0},
                                                                                                mu_.data(), root_);
  }

  std::shared_ptr<const GeneralisedModel> model_;
  GeneralisedOptions options_;
  double dt_;
  Energy energy_;
  Index size_, outputs_;
  Window window_;
  Vector prior_deviations_;
  /// Where mu holds the states and causes themselves.
  std::vector<Index> levels_;

  Vector mu_;
  Controller<double> controller_{.proposal = 0.1};
  std::vector<Interval> pending_;
  Index rows_ = 0;
  /// The units of time, and of each entry of mu.
  double unit_ = 1;
  Vector units_;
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
