#include "filters/particle/particle.hpp"

#include <numeric>

#include "core/errors.hpp"
#include "core/linalg.hpp"
#include "filters/cloud.hpp"
#include "filters/observation_noise.hpp"
#include "filters/particle/genealogy.hpp"
#include "filters/particle/kernel.hpp"
#include "filters/row_moments.hpp"
#include "filters/weighted_sums.hpp"

namespace driftwell {
namespace {

/// The weights have collapsed if they are worth fewer particles than this.
constexpr double kFewest = 5;
/// A row is sharp if it would leave this share of them.
constexpr double kFewLeft = 0.03;

class Particle : public Filter {
 public:
  Particle(const FilterSetup& setup, Terms& terms, Index size, double jitter)
      : Filter(setup),
        system_(setup.system),
        count_(size),
        size_(system_->dim()),
        smoothing_(setup.smoothing),
        jitter_(std::isnan(jitter) && (terms.noises() > 0 || system_->jumps.are_random()) ? 0 : jitter),
        cloud_(setup, size),
        obs_noise_(*system_, true),
        row_moments_(RowMoments::of(*system_, size)),
        step_guide_(jitter_ == 0 ? Guide::of(system_, cloud_.last_move()) : std::nullopt),
        kernel_guide_(Guide::of(system_, Kernels::move(size_))),
        genealogy_(system_) {
    sizes.extras = 1;
    advice = "Check the model and the prior, or use more particles.";
    const Exprs y = terms.graph.variables(system_->log_likelihood ? sizes.outputs : 0);
    const Exprs values = terms.call(system_->log_likelihood.value_or(system_->observe), terms.x, terms.t, {.data = y});
    workers_.push_back({PointMap(terms, values, size, y), {}, {}});
    cost = cloud_.cost() + double(size) * (workers_[0].map.cost() + 5);
    cloud_.keeps_last_step = step_guide_.has_value();
    total_ = effective_ = double(size);
  }

  void start(Params params, const Start& prior, std::uint64_t seed) {
    seed_ = seed;
    cloud_.start(params, prior, seed);
    obs_noise_.load(params);
    if (row_moments_) row_moments_->load(params);
    for (std::optional<Guide>* guide : {&step_guide_, &kernel_guide_}) {
      if (*guide) (*guide)->load(params);
    }
    workers_[0].map.load(params);
    groups_.resize(cloud_.groups());
    weight_before_.resize(cloud_.groups() + 1);
    // A truncated normal has no such proposal.
    if (prior.points.rows() > 1 || prior.root.size() == 0 || system_->is_bounded() || !kernel_guide_) return;
    prior_.resize(1 + size_, size_);
    prior_ << prior.points,
        prior.root.cols() == 1 ? Matrix(Vector(prior.root).asDiagonal()) : Matrix(prior.root.transpose());
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Particle>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    allocate(context.team);
    prior_ = {};
    // Resampling waits until here, since it only adds noise to the estimate of the row before.
    if (effective_ < double(count_) / 2) resample(context.team);
    if (!cloud_.move(from, to, u, context)) drop_lost(to, context.team);
  }

  void fire(Index event, double time, const double* u, Context context) override {
    allocate(context.team);
    prior_ = {};
    // Copies of a particle should not share the draws of a reset.
    if (system_->jumps.are_random() && event != kTotals && effective_ < double(count_) / 2) resample(context.team);
    if (!cloud_.fire(event, time, u, context)) drop_lost(time, context.team);
  }

  double update(const Observation& row, const Report& report, Context context) override {
    Team& team = context.team;
    allocate(team);
    if (row_moments_) row_moments_->write(cloud_.points, weights_.head(count_), row, report);
    obs_noise_.read(row);
    if (jitter_ != 0 && obs_noise_.count() > 0 && effective_ < double(count_) / 2) resample(team);
    score(row, &report, team);
    Matrix moved;
    const double log_density = obs_noise_.count() > 0 ? weigh(row, moved, team) : 0;
    cloud_.last_step.clear();
    if (report.mean) {
      const Matrix cov = measure(report.cov, team);
      write_moments(report, sizes, mean_, cov);
    }
    write_quantiles(report, sizes, cloud_.points, weights_.head(count_));
    if (report.extras) *report.extras = effective_;
    if (smoothing_)
      genealogy_.add(cloud_.points, weights_.head(count_), std::exchange(parents_, {}), std::exchange(jitters_, {}),
                     std::move(moved));
    // A row at the same time must not draw again what a smoother has kept.
    if (smoothing_ || obs_noise_.count() > 0) prior_ = {};
    return log_density;
  }

  Matrix cloud(Index) override {
    if (weights_.size() == 0) return {};
    return (Matrix(count_, size_ + 1) << cloud_.points, weights_.head(count_)).finished();
  }

  void smooth(std::span<const Report> reports, Context context) override {
    genealogy_.smooth(reports, sizes, seed_, context.pacer);
  }
  void forget_row() override { genealogy_.forget_row(); }

  void transfer(Archive archive) override {
    Monitor monitor;
    Team alone(1, monitor);
    allocate(alone);
    cloud_.transfer(archive);
    archive("log_weights", log_weights_.head(count_));
    archive("weights", weights_.head(count_));
    archive("weight_before", weight_before_);
    archive("total", total_);
    archive("effective", effective_);
    archive("resamplings", resamplings_);
    archive("heaviest_group", heaviest_group_);
    Archive::require(heaviest_group_ >= 0 && heaviest_group_ < cloud_.groups(), "heaviest_group");
    archive.optional("prior", prior_, 1 + size_, size_);
  }

 private:
  struct Worker {
    PointMap map;
    Matrix values, work;
  };
  struct Group {
    WeightedSums sums;
    double top, total, squares;
  };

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

  /// The weights that the likelihoods would give, in `trial_`. A NaN likelihood counts as zero.
  Group try_weights(Team& team) {
    log_weights_.tail(log_weights_.size() - count_).setConstant(-kInfinity);
    for_groups(team, [&](Index group, Index first, Index count, Worker&) {
      Batch top = -kInfinity;
      for (Index i = first; i < first + count; i += kLanes) {
        const Batch value = load(&log_likelihoods_[i]) + load(&log_weights_[i]);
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

  /// Takes the trial weights, and returns the log of the mean likelihood.
  double accept(const Group& all, Team& team) {
    for_groups(team, [&](Index, Index first, Index count, Worker&) {
      log_weights_.segment(first, count).array() += log_likelihoods_.segment(first, count).array() - all.top;
    });
    heaviest_group_ = std::ranges::max_element(groups_, {}, &Group::top) - groups_.begin();
    for (Index k = 0; k < cloud_.groups(); ++k) weight_before_[k + 1] = weight_before_[k] + groups_[k].total;
    weights_.swap(trial_);
    effective_ = all.total * all.total / all.squares;
    return all.top + std::log(all.total / std::exchange(total_, all.total));
  }

  /// Takes a move again, by a guide, and sets the likelihoods times the factors on the weights.
  template <class Origins>
  void propose(Guide& guide, Origins origins, const Observation& row, Team& team) {
    guide.prepare(team.size());
    for_groups(team, [&](Index group, Index first, Index count, Worker& worker) {
      cloud_.draw(group, count, guide.draws(), worker.values);
      worker.work.resize(count, size_ + 1);
      guide.propose(&worker - workers_.data(), origins(first, count), worker.values, row, worker.work);
      for (Index i = 0; i < count; ++i) {
        const bool is_sound = worker.work.row(i).allFinite();
        if (is_sound) cloud_.points.row(first + i) = worker.work.row(i).head(size_);
        trial_[first + i] = is_sound ? worker.work(i, size_) : -kInfinity;
      }
    });
    score(row, nullptr, team);
    log_likelihoods_.head(count_) += trial_.head(count_);
  }

  /// Draws the particles again, if the row is sharp. Returns them as they were, or nothing.
  Matrix redraw(const Observation& row, Team& team) {
    cloud_.next_round();
    if (!cloud_.last_step.empty()) {
      if (!step_guide_->is_worthwhile(cloud_.before_last_step, row, cloud_.last_step)) return {};
      Matrix before = cloud_.points;
      propose(
          *step_guide_, [&](Index first, Index count) { return cloud_.before_last_step.middleRows(first, count); }, row,
          team);
      return before;
    }
    if (prior_.size() == 0 && jitter_ == 0) return {};
    if (!kernel_guide_) return {};
    // Kernels are dear, so they wait for a row that would leave few particles.
    if (prior_.size() == 0) {
      const Group all = try_weights(team);
      if (all.total * all.total > all.squares * effective_ * kFewLeft) return {};
    }
    const Kernels kernels =
        prior_.size() > 0
            ? Kernels{prior_.row(0).replicate(count_, 1), std::vector<std::int32_t>(count_), {prior_.bottomRows(size_)}}
            : kernels_of(cloud_.points, weights_.head(count_), effective_, jitter_);
    if (!kernel_guide_->is_worthwhile(kernels.origins(0, std::min<Index>(count_, 64)), row, {})) return {};
    Matrix before = cloud_.points;
    propose(*kernel_guide_, [&](Index first, Index count) { return kernels.origins(first, count); }, row, team);
    return before;
  }

  /// Sets `moved` to the particles before any jitter.
  double weigh(const Observation& row, Matrix& moved, Team& team) {
    Matrix before = redraw(row, team);
    const Group all = try_weights(team);
    if (all.top == -kInfinity) {
      if (before.size() > 0) cloud_.points.swap(before);
      throw NumericalError(row.time, obs_noise_.count() < sizes.outputs && system_->log_likelihood && !row_moments_
                                         ? "log_likelihood is not finite on a partly missing row. Leave such entries "
                                           "out: np.where(np.isnan(y), 0, terms).sum()."
                                         : "no particle could have given the observation. Check the likelihood and "
                                           "the prior, or use more particles.");
    }
    if (jitter_ != 0) moved = std::move(before);
    const double log_density = accept(all, team);
    if (effective_ < std::min(double(count_) / 4, kFewest) && warning.empty()) {
      warning =
          "At t = " + to_text(row.time) +
          " the particles' weights collapsed, since the observation lies far from nearly all of them. Check it and "
          "the prior, or use more particles or another method.";
    }
    return log_density;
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

  void resample(Team& team) {
    const Kernels kernels =
        jitter_ != 0 ? kernels_of(cloud_.points, weights_.head(count_), effective_, jitter_) : Kernels();
    choose_parents(team);
    cloud_.next_round();
    spare_.resize(count_, size_);
    for_groups(team, [&](Index group, Index first, Index count, Worker& worker) {
      log_weights_.segment(first, count).setZero();
      weights_.segment(first, count).setOnes();
      const Matrix& centres = jitter_ != 0 ? kernels.centres : cloud_.points;
      for (Index k = 0; k < size_; ++k) {
        for (Index i = first; i < first + count; ++i) spare_(i, k) = centres(chosen_[i], k);
      }
      if (jitter_ == 0) return;
      cloud_.draw(group, count, size_, worker.values);
      kernels.add_noise({&chosen_[first], std::size_t(count)}, worker.values, spare_.middleRows(first, count));
      cloud_.confine(spare_.middleRows(first, count));
    });
    if (smoothing_ && jitter_ != 0) {
      if (jitters_.size() > 0) cloud_.points -= jitters_;
      jitters_ = spare_ - cloud_.points(chosen_, Eigen::seqN(0, size_));
    }
    cloud_.points.swap(spare_);
    if (smoothing_) {
      for (Index i = 0; i < count_ && !parents_.empty(); ++i) chosen_[i] = parents_[chosen_[i]];
      parents_ = chosen_;
    }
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
    cloud_.last_step.clear();
    accept(try_weights(team), team);
    if (warning.empty())
      warning = "By t = " + to_text(time) + " some particles had left the finite numbers, and were dropped. " + remedy;
  }

  std::shared_ptr<const System> system_;
  Index count_, size_;
  std::uint64_t seed_ = 0, resamplings_ = 0;
  bool smoothing_;
  double jitter_;
  Cloud cloud_;
  ObservationNoise obs_noise_;
  std::optional<RowMoments> row_moments_;
  std::optional<Guide> step_guide_, kernel_guide_;
  /// The mean and then the root of a normal prior, while the particles are still draws from it.
  Matrix prior_;
  /// Padded to whole batches. The weights are the exponentials of their logarithms, and sum to `total_`.
  Vector log_weights_, log_likelihoods_, weights_, trial_;
  double total_, effective_;
  /// For a smoother: how far each particle was jittered when it was resampled, if it has been since the last row.
  Matrix jitters_;
  Vector mean_;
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

FilterPlan<Start, std::uint64_t> particle_plan(const FilterSetup& setup, Index size, double jitter) {
  Terms terms(*setup.system);
  return plan_of(Particle(setup, terms, size, jitter));
}

}  // namespace driftwell
