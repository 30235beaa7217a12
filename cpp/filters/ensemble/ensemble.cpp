#include "filters/ensemble/ensemble.hpp"

#include <deque>
#include <ranges>

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/cloud.hpp"
#include "filters/ensemble/analysis.hpp"
#include "filters/observation_noise.hpp"
#include "filters/random_draws.hpp"
#include "filters/weighted_sums.hpp"

namespace driftwell {
namespace {

/// An exact observation counts as having this deviation, relative to the ensemble's.
constexpr double kSharpest = 1e-5;
/// Pieces of pseudo-time for the deterministic update, when the outputs are nonlinear.
constexpr int kPseudoSteps = 6;
/// Where members' angles spread over more than a quarter turn, each is followed from the mean in so many steps.
constexpr int kUnwrappingSteps = 16;

class EnsembleKalman : public Filter {
 public:
  EnsembleKalman(const FilterSetup& setup, Terms& terms, Index size)
      : Filter(setup),
        members_(size),
        scale_(1 / std::sqrt(double(members_ - 1))),
        smoothing_(setup.smoothing),
        cloud_(setup, members_),
        obs_noise_(*setup.system),
        observe_(terms, terms.call(setup.system->observe, terms.x, terms.t), members_),
        dependences_(dependence_of_each(terms.call(setup.system->observe, terms.x, terms.t), terms.x)),
        progressive_(std::ranges::max(dependences_) > Dependence::affine) {
    advice = "Check the model, or use more members, inflation or localisation.";
    cost = cloud_.cost() + double(members_ * std::min(members_, sizes.outputs) * (sizes.dim + sizes.outputs));
  }

  void start(Params params, const Start& prior, const EnsembleOptions& options) {
    options_ = std::make_shared<const EnsembleOptions>(options);
    progressive_ &= options.update == EnsembleUpdate::deterministic;
    cloud_.start(params, prior, options.seed);
    obs_noise_.load(params);
    observe_.load(params);
    extra_ = options.reference.rows();
    anomalies_.resize(members_ + extra_, cloud_.points.cols());
    outputs_.resize(members_ + extra_, sizes.outputs);
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<EnsembleKalman>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    require_finite(cloud_.move(from, to, u, context), to);
  }

  void fire(Index event, double time, const double* u, Context context) override {
    require_finite(cloud_.fire(event, time, u, context), time);
  }

  double update(const Observation& row, const Report& report, Context context) override {
    cloud_.next_round();
    centre();
    obs_noise_.read(row, mean_.data());
    observe(row);
    if (report.predicted) report.set_prediction(predicted_, spread_ = scale_ * outputs_.topRows(members_));
    obs_noise_.widen(report);
    Matrix forecast = smoothing_ ? cloud_.points : Matrix();
    const double log_density = obs_noise_.count() > 0 ? assimilate(row, context.team) : 0;
    if (smoothing_) past_.push_back({std::move(forecast), cloud_.points});
    write(report, cloud_.points, mean_, anomalies_);
    return log_density;
  }

  Matrix cloud(Index) override {
    return (Matrix(members_, cloud_.points.cols() + 1) << cloud_.points, Vector::Ones(members_)).finished();
  }

  void smooth(std::span<const Report> reports, Context context) override {
    const Vector equal = Vector::Ones(members_);
    std::vector<Index> drawn;
    if (const Asked* asked = reports[0].asked; reports[0].draws)
      drawn = RandomDraws(*asked).choose({equal.data(), std::size_t(members_)}, asked->draws);
    Matrix points = past_.back().analysis;
    for (Index row = std::ssize(past_) - 1; row >= 0; --row) {
      if (row + 1 < std::ssize(past_)) {
        step_back(past_[row].analysis, past_[row + 1].forecast, points, context.team);
        const Vector mean = points.colwise().mean();
        write(reports[row], points, mean, points.rowwise() - mean.transpose());
      }
      if (reports[row].draws) reports[row].set_draws(sizes, points(drawn, Eigen::seqN(0, sizes.dim)));
      context.pacer.tick(cost);
    }
  }
  void forget_row() override { past_.pop_front(); }

  void transfer(Archive archive) override { cloud_.transfer(archive); }

 private:
  static void require_finite(bool holds, double time) {
    if (holds) return;
    throw NumericalError(time,
                         "a member left the finite numbers. Give the model bounds, a tighter prior or a smaller dt.");
  }

  void centre() {
    mean_ = cloud_.points.colwise().mean();
    anomalies_.topRows(members_) = cloud_.points.rowwise() - mean_.transpose();
    if (extra_) anomalies_.bottomRows(extra_) = options_->reference / scale_;
  }

  void write(const Report& report, const Matrix& points, const Vector& mean, ConstMatrixRef anomalies) {
    if (report.mean)
      report.set_belief(sizes, mean.data(), spread_ = scale_ * anomalies.topLeftCorner(members_, sizes.shown));
    if (report.quantiles) write_quantiles(report, sizes, points, Vector::Ones(members_));
  }

  /// Takes the smoothed `points` back to an analysis, by its regression on the forecast that it led to. Inflation
  /// stands for noise that the model lacks, and weakens that link as noise would.
  void step_back(const Matrix& analysis, Matrix forecast, Matrix& points, Team& team) const {
    Matrix correction = std::pow(std::max(options_->inflation, 1.0), -2) * (points - forecast);
    for (Index k = 0; k < forecast.cols(); ++k) {
      const double mean = forecast.col(k).mean(), norm = (forecast.col(k).array() -= mean).matrix().norm();
      const double unit = norm > 1e-13 * std::abs(mean) ? 1 / norm : 0;
      forecast.col(k) *= unit;
      correction.col(k) *= unit;
    }
    points = analysis;
    const Matrix anomalies = analysis.rowwise() - analysis.colwise().mean();
    if (is_local()) {
      regress_locally(options_->localisation.states_of_states, anomalies, forecast, correction, points, team);
      return cloud_.confine(points);
    }
    Subspace subspace;
    subspace.find(forecast, correction);
    const double least = (forecast.cols() < members_ ? 1e-15 : 1e-12) * subspace.values.maxCoeff();
    for (Index k = 0; k < subspace.values.size(); ++k)
      subspace.projected.col(k) *= subspace.values[k] > least ? 1 / subspace.values[k] : 0;
    Matrix coordinates(subspace.values.size(), forecast.cols());
    multiply_transposed(subspace.basis, anomalies, coordinates);
    multiply(subspace.projected, coordinates, correction);
    cloud_.confine(points += correction);
  }

  bool is_local() const { return !options_->localisation.outputs_of_states.starts.empty(); }

  /// Makes the members' angles a continuous function of their states, which a regression needs.
  void unwrap_angles(const Observation& row, MatrixRef outputs) {
    const auto may_wrap = [&](Index k) { return periods[k] > 0 && dependences_[k] > Dependence::affine; };
    if (std::ranges::none_of(std::views::iota(Index(0), sizes.outputs), may_wrap)) return;
    Matrix centre(1, sizes.outputs), nearer(members_, sizes.outputs);
    observe_(mean_.transpose(), row.time, row.u, centre);
    Matrix followed = centre.replicate(members_, 1);
    const auto follow = [&](ConstMatrixRef values, Matrix& angles) {
      double widest = 0;
      for (Index k = 0; k < sizes.outputs; ++k) {
        for (Index i = 0; may_wrap(k) && i < members_; ++i) {
          const double turn = wrapped(values(i, k) - angles(i, k), periods[k]);
          angles(i, k) = std::isfinite(turn) ? angles(i, k) + turn : values(i, k);
          widest = std::max(widest, std::abs(turn) / periods[k]);
        }
      }
      return widest;
    };
    if (follow(outputs, nearer = followed) > 0.25) {
      for (int step = 1; step < kUnwrappingSteps; ++step) {
        observe_((double(step) / kUnwrappingSteps * anomalies_.topRows(members_)).rowwise() + mean_.transpose(),
                 row.time, row.u, nearer);
        follow(nearer, followed);
      }
    }
    follow(outputs, followed);
    for (Index k = 0; k < sizes.outputs; ++k) {
      if (may_wrap(k)) outputs.col(k) = followed.col(k);
    }
  }

  /// Sets the outputs' mean and anomalies.
  void observe(const Observation& row) {
    auto own = outputs_.topRows(members_);
    observe_(cloud_.points, row.time, row.u, own);
    unwrap_angles(row, own);
    Matrix back(extra_, sizes.outputs);
    if (extra_) {
      observe_(options_->reference.rowwise() + mean_.transpose(), row.time, row.u, outputs_.bottomRows(extra_));
      observe_((-options_->reference).rowwise() + mean_.transpose(), row.time, row.u, back);
    }
    predicted_.resize(sizes.outputs);
    for (Index k = 0; k < sizes.outputs; ++k) {
      own.col(k).array() -= predicted_[k] = own.col(k).mean();
      for (Index i = 0; i < extra_; ++i) {
        outputs_(members_ + i, k) = wrapped(outputs_(members_ + i, k) - back(i, k), periods[k]) / (2 * scale_);
      }
    }
    if (!outputs_.allFinite())
      throw NumericalError(
          row.time, "a member's outputs are not finite. Check the domain of observe, and give the model bounds.");
  }

  /// Whitens the outputs that are there, for a share of the row's precision. Returns the log of the Jacobian.
  double whiten_outputs(const Observation& row, double share) {
    const Index count = obs_noise_.count();
    const bool stochastic = options_->update == EnsembleUpdate::stochastic;
    whitened_.resize(outputs_.rows(), count);
    probes_.resize(stochastic ? 1 + members_ : 1, count);
    double log_jacobian = 0, pivot = 0, log_pivot = 0;
    for (Index k = 0; k < count; ++k) {
      const Index output = obs_noise_.seen()[k];
      whitened_.col(k) = scale_ * outputs_.col(output);
      probes_(0, k) = wrapped(row.y[output] - predicted_[output], periods[output]);
      const double own = obs_noise_.is_diagonal() ? obs_noise_.deviations()[output] : obs_noise_.root()(k, k);
      const double next =
          own > 0 ? own : kSharpest * whitened_.col(k).norm() + 1e-13 * std::abs(predicted_[output]) + 1e-150;
      if (std::exchange(pivot, next) != next) log_pivot = std::log(pivot);
      for (Index j = 0; j < k && !obs_noise_.is_diagonal(); ++j) {
        whitened_.col(k) -= obs_noise_.root()(j, k) * whitened_.col(j);
        probes_(0, k) -= obs_noise_.root()(j, k) * probes_(0, j);
      }
      whitened_.col(k) *= 1 / pivot;
      probes_(0, k) /= pivot;
      log_jacobian -= log_pivot;
    }
    if (share != 1) {
      whitened_ *= std::sqrt(share);
      probes_.row(0) *= std::sqrt(share);
    }
    if (stochastic) {
      cloud_.draw(0, members_, count, normals_);
      probes_.bottomRows(members_) = normals_.rowwise() - normals_.colwise().mean();
    }
    return log_jacobian;
  }

  void solve() { analysis_.solve(whitened_, probes_, members_, options_->r, options_->s); }

  double assimilate(const Observation& row, Team& team) {
    const double log_jacobian = whiten_outputs(row, 1);
    columns_.assign(is_local() ? sizes.outputs : 0, -1);
    for (Index k = 0; is_local() && k < obs_noise_.count(); ++k) columns_[obs_noise_.seen()[k]] = k;
    if (progressive_ || !is_local()) solve();
    const double log_density = log_jacobian + (is_local() ? local_log_density(options_->localisation.outputs_of_outputs,
                                                                              columns_, whitened_, probes_.row(0))
                                                          : analysis_.log_density());
    // The pieces grow geometrically, so that each shrinks the sharpest direction by the same factor.
    const int pieces = progressive_ ? kPseudoSteps : 1;
    const double growth = progressive_ ? std::log1p(options_->r * analysis_.sharpness()) + 1e-9 : 1;
    const auto done = [&](int piece) { return std::expm1(growth * piece / pieces) / std::expm1(growth); };
    for (int piece = 0; piece < pieces; ++piece) {
      if (piece > 0) observe(row);
      if (progressive_) {
        whiten_outputs(row, done(piece + 1) - done(piece));
        solve();
      }
      is_local() ? apply_locally(team) : analysis_.apply(anomalies_, cloud_.points);
      cloud_.confine();
      centre();
    }
    if (options_->inflation == 1 && !options_->rotate) return log_density;
    auto own = anomalies_.topRows(members_);
    own *= options_->inflation;
    if (options_->rotate) {
      cloud_.draw(0, members_, members_, normals_);
      rotate_anomalies(own, normals_);
    }
    cloud_.points = own.rowwise() + mean_.transpose();
    cloud_.confine();
    centre();
    return log_density;
  }

  /// Each state gets its own analysis, in which an output's precision is scaled by its weight.
  void apply_locally(Team& team) {
    const auto& [starts, outputs, weights] = options_->localisation.outputs_of_states;
    team.for_ranges(std::ssize(starts) - 1,
                    [&, &starts = starts, &outputs = outputs, &weights = weights](Index begin, Index end, Index) {
                      Analysis local;
                      Matrix near, probes;
                      Pacer pacer(team.monitor());
                      for (Index state = begin; state < end; ++state) {
                        near.resize(whitened_.rows(), starts[state + 1] - starts[state]);
                        probes.resize(probes_.rows(), near.cols());
                        Index count = 0;
                        for (Index k = starts[state]; k < starts[state + 1]; ++k) {
                          if (columns_[outputs[k]] < 0) continue;
                          near.col(count) = std::sqrt(weights[k]) * whitened_.col(columns_[outputs[k]]);
                          probes.col(count) = probes_.col(columns_[outputs[k]]);
                          probes(0, count++) *= std::sqrt(weights[k]);
                        }
                        if (count == 0) continue;
                        local.solve(near.leftCols(count), probes.leftCols(count), members_, options_->r, options_->s);
                        local.apply(anomalies_.col(state), cloud_.points.col(state));
                        pacer.tick(double(members_ * count * count));
                      }
                    });
  }

  std::shared_ptr<const EnsembleOptions> options_;
  Index members_, extra_ = 0;
  double scale_;
  bool smoothing_;
  Cloud cloud_;
  ObservationNoise obs_noise_;
  PointMap observe_;
  std::vector<Dependence> dependences_;
  bool progressive_;
  Analysis analysis_;
  /// The reference's root follows the members, as rows of its own.
  Matrix anomalies_, outputs_;
  Matrix whitened_, probes_, normals_, spread_;
  Vector mean_, predicted_;
  /// Under localisation, each output's place among those that are there, or -1.
  std::vector<Index> columns_;
  struct Row {
    Matrix forecast, analysis;
  };
  std::deque<Row> past_;
};

}  // namespace

FilterPlan<Start, EnsembleOptions> ensemble_plan(const FilterSetup& setup, Index size) {
  Terms terms(*setup.system);
  return plan_of(EnsembleKalman(setup, terms, size));
}

}  // namespace driftwell
