#include "filters/particle/particle.hpp"

#include <numeric>

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/cloud.hpp"
#include "filters/observation_noise.hpp"
#include "filters/particle/genealogy.hpp"
#include "filters/row_moments.hpp"

namespace driftwell {
namespace {

constexpr int kMostStages = 50;
/// A row that moves the mean by more deviations than this has taken it where no particle was.
constexpr double kFarthest = 4.5;

class Particle : public Filter {
 public:
  Particle(const FilterSetup& setup, Terms& terms, Index size)
      : Filter(setup),
        system_(setup.system),
        count_(size),
        size_(system_->dim()),
        smoothing_(setup.smoothing),
        may_jitter_(!system_->jumps.are_random()),
        affine_(dependence(terms.drift(terms.x, terms.t), terms.x) <= Dependence::affine),
        cloud_(setup, size),
        obs_noise_(*system_, true),
        row_moments_(RowMoments::of(*system_, size)),
        noise_rates_(terms, noise_rates(terms)),
        fresh_noise_(Vector::Zero(size_)) {
    sizes.extras = 1;
    const Exprs y = terms.graph.variables(system_->log_likelihood ? sizes.outputs : 0);
    const Exprs values = terms.call(system_->log_likelihood.value_or(system_->observe), terms.x, terms.t, {.data = y});
    workers_.push_back({PointMap(terms, values, size, y), {}, {}});
    cost = cloud_.cost() + double(size) * (workers_[0].map.cost() + 5);
    for (const Expr rate : terms.drift(terms.x, terms.t)) still_.push_back(rate.is_zero());
    total_ = effective_ = double(size);
  }

  void start(Params params, const Start& prior, std::uint64_t seed) {
    seed_ = seed;
    cloud_.start(params, prior, seed);
    obs_noise_.load(params);
    if (row_moments_) row_moments_->load(params);
    noise_rates_.load(params);
    workers_[0].map.load(params);
    groups_.resize(cloud_.groups());
    weight_before_.resize(cloud_.groups() + 1);
    mean_ = cloud_.points.row(0);
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Particle>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    allocate(context.team);
    // Resampling waits until here, since it only adds noise to the estimate of the row before.
    if (effective_ < double(count_) / 2) resample(false, context.team);
    noise_rates_.refresh(mean_.data(), from, u);
    fresh_noise_ +=
        (to - from) / (system_->jumps.step ? system_->jumps.period : 1) * ConstVectorMap(noise_rates_.values(), size_);
    if (!cloud_.move(from, to, u, context)) drop_lost(to, context.team);
  }

  void fire(Index event, double time, const double* u, Context context) override {
    allocate(context.team);
    // Copies of a particle should not share the draws of a reset.
    if (!may_jitter_ && event != kTotals && effective_ < double(count_) / 2) resample(false, context.team);
    if (!cloud_.fire(event, time, u, context)) drop_lost(time, context.team);
  }

  double update(const Observation& row, const Report& report, Context context) override {
    allocate(context.team);
    if (row_moments_) row_moments_->write(cloud_.points, weights_.head(count_), row, report);
    obs_noise_.read(row);
    score(row, &report, context.team);
    double log_density = obs_noise_.count() > 0 ? weigh(row, context.team) : 0;
    const Matrix cov = measure(report.cov, context.team);
    write_moments(report, sizes, mean_, cov);
    if (report.extras) *report.extras = effective_;
    if (smoothing_) genealogy_.add(cloud_.points, weights_.head(count_), std::exchange(parents_, {}));
    return log_density;
  }

  Matrix cloud() const override {
    if (weights_.size() == 0) return {};
    return (Matrix(count_, size_ + 1) << cloud_.points, weights_.head(count_)).finished();
  }

  void smooth(const Report& report, Context context) override { genealogy_.smooth(report, sizes, context.pacer); }

 private:
  struct Worker {
    PointMap map;
    Matrix values, work;
  };
  struct Group {
    WeightedSums sums;
    double top, total, squares;
  };

  static Exprs noise_rates(Terms& terms) {
    Exprs rates;
    for (const Gradient& row : terms.diffusion(terms.x, terms.t)) {
      rates.push_back(terms.graph.zero());
      for (const Partial& entry : row) rates.back() += entry.value * entry.value;
    }
    return rates;
  }

  template <class Task>
  void for_groups(Team& team, Task task) {
    workers_.resize(std::max<Index>(team.size(), std::ssize(workers_)), workers_[0]);
    cloud_.for_groups(team, [&](Index group, Index first, Index count, Index worker) {
      task(group, first, count, workers_[worker]);
    });
  }

  /// Only a copy of the prior needs weights, and its threads can share the cost of touching them first.
  void allocate(Team& team) {
    if (weights_.size() > 0) return;
    const std::array arrays{&log_weights_, &log_likelihoods_, &weights_, &trial_};
    for (Vector* array : arrays) {
      array->resize(round_up(count_, kLanes));
      array->tail(kLanes).setZero();
    }
    for_groups(team, [&](Index, Index first, Index count, Worker&) {
      for (Vector* array : arrays) array->segment(first, count).setConstant(array == &weights_);
    });
  }

  WeightedSums total_sums() const {
    WeightedSums total = groups_[0].sums;
    for (std::size_t k = 1; k < groups_.size(); ++k) total += groups_[k].sums;
    return total;
  }

  /// Sets the mean, and returns the covariance or its diagonal.
  Matrix measure(bool full, Team& team) {
    // About the heaviest particle, nothing cancels even when the weights have collapsed.
    const double* const weights = weights_.data();
    const Index heaviest = std::find(weights + heaviest_group_ * Cloud::kGroup, weights + count_ - 1, 1.0) - weights;
    const Eigen::RowVectorXd reference = cloud_.points.row(heaviest);
    for_groups(team, [&](Index group, Index first, Index count, Worker& worker) {
      worker.work = cloud_.points.middleRows(first, count).rowwise() - reference;
      groups_[group].sums.measure(worker.work, weights_.segment(first, count), full);
    });
    const WeightedSums sums = total_sums();
    mean_ = reference.transpose() + sums.mean();
    return sums.cov();
  }

  /// Sets each particle's log-likelihood, and the report's prediction if the model has outputs.
  void score(const Observation& row, const Report* report, Team& team) {
    if (system_->log_likelihood) {
      if (obs_noise_.count() == 0) return;
      return for_groups(team, [&](Index, Index first, Index count, Worker& worker) {
        worker.map.set_data(row.y);
        worker.map(cloud_.points.middleRows(first, count), row.time, row.u, log_likelihoods_.segment(first, count));
      });
    }
    const Matrix& root = obs_noise_.root();
    if ((root.diagonal().array() == 0).any()) {
      throw std::invalid_argument(
          "Particle cannot take an exact observation, which no particle would match. Give obs_noise some variance, or "
          "use Kalman.");
    }
    const double constant =
        -root.diagonal().array().log().sum() - double(root.rows()) * std::log(2 * std::numbers::pi) / 2;
    const bool predicts = report && report->predicted;
    Matrix reference(1, sizes.outputs);
    workers_[0].map(cloud_.points.topRows(1), row.time, row.u, reference);
    for (Index k = 0; k < sizes.outputs; ++k) {
      if (!std::isnan(row.y[k]) && (periods[k] > 0 || !std::isfinite(reference(0, k)))) reference(0, k) = row.y[k];
    }
    for_groups(team, [&](Index group, Index first, Index count, Worker& worker) {
      Matrix& values = worker.values;
      values.resize(count, sizes.outputs);
      worker.map(cloud_.points.middleRows(first, count), row.time, row.u, values);
      values.rowwise() -= reference.row(0);
      for (Index k = 0; k < sizes.outputs; ++k) {
        for (Index i = 0; periods[k] > 0 && i < count; ++i) values(i, k) = wrapped(values(i, k), periods[k]);
      }
      if (predicts) groups_[group].sums.measure(values, weights_.segment(first, count), report->predicted_cov);
      auto sums = log_likelihoods_.segment(first, count).array();
      sums = constant;
      for (Index k = 0; k < obs_noise_.count(); ++k) {
        const Index output = obs_noise_.seen()[k];
        auto error = values.col(output).array();
        error -= row.y[output] - reference(0, output);
        for (Index j = 0; j < k && !obs_noise_.is_diagonal(); ++j)
          error -= root(j, k) * values.col(obs_noise_.seen()[j]).array();
        error *= 1 / root(k, k);
        sums -= 0.5 * error.square();
      }
    });
    if (!predicts) return;
    const WeightedSums sums = total_sums();
    const Matrix cov = sums.cov();
    VectorMap(report->predicted, sizes.outputs) = reference.transpose() + sums.mean();
    VectorMap(report->predicted_var, sizes.outputs) = cov.cols() > 1 ? Vector(cov.diagonal()) : Vector(cov);
    if (report->predicted_cov) Eigen::Map<Matrix>(report->predicted_cov, sizes.outputs, sizes.outputs) = cov;
    obs_noise_.widen(*report);
  }

  /// The weights that the likelihood to this power would give, in `trial_`. A NaN likelihood counts as zero.
  Group try_power(double power, Team& team) {
    log_weights_.tail(log_weights_.size() - count_).setConstant(-kInfinity);
    for_groups(team, [&](Index group, Index first, Index count, Worker&) {
      Batch top = -kInfinity;
      for (Index i = first; i < first + count; i += kLanes) {
        const Batch value = mul_add(Batch(power), load(&log_likelihoods_[i]), load(&log_weights_[i]));
        const Batch valid = xsimd::select(value < kInfinity, value, Batch(-kInfinity));
        store(&trial_[i], valid);
        top = xsimd::max(top, valid);
      }
      groups_[group].top = xsimd::reduce_max(top);
    });
    Group all{{}, std::ranges::max(groups_, {}, &Group::top).top, 0, 0};
    for_groups(team, [&](Index group, Index first, Index count, Worker&) {
      Batch total = 0.0, squares = 0.0;
      for (Index i = first; i < first + count; i += kLanes) {
        // Weights too small to square are dropped here, but live on in their logarithms.
        const Batch gap = load(&trial_[i]) - all.top, weight = xsimd::select(gap > -300.0, normal_exp(gap), Batch(0.0));
        store(&trial_[i], weight);
        total += weight;
        squares = mul_add(weight, weight, squares);
      }
      groups_[group].total = xsimd::reduce_add(total);
      groups_[group].squares = xsimd::reduce_add(squares);
    });
    for (const Group& group : groups_) {
      all.total += group.total;
      all.squares += group.squares;
    }
    return all;
  }

  static double effective_size(const Group& all) { return all.total * all.total / all.squares; }

  /// Takes the trial weights, and returns the log of the mean likelihood.
  double accept(double power, const Group& all, Team& team) {
    for_groups(team, [&](Index, Index first, Index count, Worker&) {
      log_weights_.segment(first, count).array() += power * log_likelihoods_.segment(first, count).array() - all.top;
    });
    heaviest_group_ = std::ranges::max_element(groups_, {}, &Group::top) - groups_.begin();
    for (Index k = 0; k < cloud_.groups(); ++k) weight_before_[k + 1] = weight_before_[k] + groups_[k].total;
    weights_.swap(trial_);
    effective_ = effective_size(all);
    return all.top + std::log(all.total / std::exchange(total_, all.total));
  }

  /// A row that would leave only a few particles is taken in stages, with a resampling after each.
  double weigh(const Observation& row, Team& team) {
    const double fewest = std::max(double(count_) / 100, std::min(double(count_) / 4, 20.0));
    double log_density = 0, remaining = 1;
    Vector origin, variances;
    for (int stage = 0;; ++stage) {
      Group all = try_power(remaining, team);
      if (all.top == -kInfinity) {
        throw NumericalError(row.time, obs_noise_.count() < sizes.outputs && system_->log_likelihood && !row_moments_
                                           ? "log_likelihood is not finite on a partly missing row. Leave such entries "
                                             "out: np.where(np.isnan(y), 0, terms).sum()."
                                           : "no particle could have given the observation. Check the likelihood and "
                                             "the prior, or use more particles.");
      }
      double power = remaining;
      if (effective_size(all) < (stage ? double(count_) / 4 : fewest) && stage < kMostStages && may_jitter_) {
        if (stage == 0) {
          variances = measure(false, team);
          origin = mean_;
        }
        double low = -60, high = 0;
        const double target = effective_size(try_power(remaining * std::exp(low), team)) / 2;
        for (int halving = 0; halving < 9; ++halving) {
          const double middle = (low + high) / 2;
          (effective_size(try_power(remaining * std::exp(middle), team)) < target ? high : low) = middle;
        }
        all = try_power(power = remaining * std::exp(high), team);
      }
      log_density += accept(power, all, team);
      if ((remaining -= power) <= 0) break;
      resample(true, team);
      score(row, nullptr, team);
    }
    if ((origin.size() || !may_jitter_) && warning.empty()) {
      if (origin.size()) measure(false, team);
      if (effective_ < std::min(fewest, 5.0) ||
          (origin.size() && ((mean_ - origin).array().square() > kFarthest * kFarthest * variances.array()).any())) {
        warning = "At t = " + to_text(row.time) +
                  " the particles' weights collapsed, since the observation lies far from "
                  "all of them. Check it and the prior, or use more particles or another method.";
      }
    }
    return log_density;
  }

  /// Silverman's, in deviations.
  double bandwidth() const { return std::pow(4 / (double(size_ + 2) * double(count_)), 1 / double(size_ + 4)); }

  /// What the model's own noise has lately fallen short of the bandwidth by, in the state that it reaches least.
  double needed_jitter(const Matrix& cov) const {
    const double supplied = ((fresh_noise_.array() + 1e-300) / cov.diagonal().array()).minCoeff();
    return std::sqrt(std::max(bandwidth() * bandwidth() - supplied, 0.0));
  }

  /// Systematically: the weights are laid end to end, and new particle k descends from the one that covers k + offset.
  void choose_parents(Team& team) {
    const double offset = uniform({seed_, Purpose::filter_update}, 0, resamplings_++), scale = double(count_) / total_;
    const auto start = [&](Index group) { return offset + scale * weight_before_[group]; };
    const auto slot = [&](Index group) {
      return weight_before_[group] < total_ ? std::min(Index(start(group)), count_) : count_;
    };
    chosen_.resize(count_);
    for_groups(team, [&](Index group, Index first, Index count, Worker&) {
      const Index begin = slot(group), end = slot(group + 1);
      std::int32_t* const chosen = chosen_.data();
      std::fill(chosen + begin, chosen + end, 0);
      double position = start(group);
      for (Index i = first; i < first + count && Index(position) < end; position += scale * weights_[i++]) {
        if (weights_[i] > 0) chosen[Index(position)] = std::int32_t(i);
      }
      std::inclusive_scan(chosen + begin, chosen + end, chosen + begin, [](auto a, auto b) { return std::max(a, b); });
    });
  }

  /// Resampling, then a Gaussian jitter, with a pull towards the mean that keeps the covariance as it was.
  /// Between rows, nonlinear states that move are not pulled, since chaos would otherwise thin the cloud to a line.
  void resample(bool within_row, Team& team) {
    const Matrix cov = may_jitter_ ? measure(true, team) : Matrix();
    const double jitter = !may_jitter_ ? 0 : within_row ? std::max(bandwidth(), 0.5) : needed_jitter(cov);
    const bool inflate = !within_row && !affine_;
    choose_parents(team);
    const Matrix root = jitter > 0 ? Matrix(jitter * pivoted_root(cov)) : Matrix();
    spare_.resize(count_, size_);
    for_groups(team, [&](Index group, Index first, Index count, Worker& worker) {
      for (Index k = 0; k < size_; ++k) {
        for (Index i = first; i < first + count; ++i) spare_(i, k) = cloud_.points(chosen_[i], k);
      }
      log_weights_.segment(first, count).setZero();
      weights_.segment(first, count).setOnes();
      if (root.size() == 0) return;
      cloud_.draw(group, count, root.rows(), worker.values);
      worker.work.resize(count, size_);
      multiply(worker.values, root, worker.work);
      for (Index k = 0; k < size_; ++k) {
        auto column = spare_.col(k).segment(first, count).array();
        const double pull = inflate && !still_[k] ? 0 : 1 - std::sqrt(1 - jitter * jitter);
        column += worker.work.col(k).array() + pull * (mean_[k] - column);
      }
      cloud_.confine(spare_.middleRows(first, count));
    });
    cloud_.points.swap(spare_);
    if (smoothing_) {
      for (Index i = 0; i < count_ && !parents_.empty(); ++i) chosen_[i] = parents_[chosen_[i]];
      parents_ = chosen_;
    }
    fresh_noise_.setZero();
    total_ = effective_ = double(count_);
  }

  void drop_lost(double time, Team& team) {
    Index sound = 0;
    while (sound < count_ && !(cloud_.points.row(sound).allFinite() && weights_[sound] > 0)) ++sound;
    const std::string remedy = "Give the model bounds, a tighter prior or a smaller dt.";
    if (sound == count_) throw NumericalError(time, "every particle had left the finite numbers. " + remedy);
    for (Index i = 0; i < count_; ++i) {
      log_likelihoods_[i] = cloud_.points.row(i).allFinite() ? 0 : -kInfinity;
      if (log_likelihoods_[i] < 0) cloud_.points.row(i) = cloud_.points.row(sound);
    }
    accept(1, try_power(1, team), team);
    if (warning.empty())
      warning = "By t = " + to_text(time) + " some particles had left the finite numbers, and were dropped. " + remedy;
  }

  std::shared_ptr<const System> system_;
  Index count_, size_;
  std::uint64_t seed_ = 0, resamplings_ = 0;
  /// Jitter would take counts off the whole numbers, and a model with draws parts its particles by itself.
  bool smoothing_, may_jitter_, affine_;
  /// The states with no drift.
  std::vector<bool> still_;
  Cloud cloud_;
  ObservationNoise obs_noise_;
  std::optional<RowMoments> row_moments_;
  Coefficients noise_rates_;
  /// Padded to whole batches. The weights are the exponentials of their logarithms, and sum to `total_`.
  Vector log_weights_, log_likelihoods_, weights_, trial_;
  double total_, effective_;
  /// The variance that noise has added to each state since the last resampling.
  Vector fresh_noise_, mean_;
  Matrix spare_;
  std::vector<Group> groups_;
  /// The sum of the weights before each group, and after the last.
  std::vector<double> weight_before_;
  Index heaviest_group_ = 0;
  std::vector<Worker> workers_;
  Genealogy::Parents parents_, chosen_;
  Genealogy genealogy_;
};

}  // namespace

FilterPlan<Start, std::uint64_t> particle_plan(const FilterSetup& setup, Index size) {
  Terms terms(*setup.system);
  return plan_of(Particle(setup, terms, size));
}

}  // namespace driftwell
