#include "inference/nuts.hpp"

#include <bit>
#include <numbers>

#include "core/linalg.hpp"
#include "core/random.hpp"
#include "filters/roots.hpp"

namespace driftwell {
namespace {

constexpr int kMostDepth = 10;
constexpr double kDivergence = 1000;
/// Stan's constants of dual averaging.
constexpr double kShrinkage = 0.05, kDelay = 10, kDecay = 0.75;
/// Shares of the warm-up at which a window ends. The first sets no metric, and the rest after the last tunes the step.
constexpr double kWindowEnds[] = {0.1, 0.2, 0.4, 0.8};
/// A window's covariance leans on the one before, as if that came from so many draws a dimension.
constexpr double kTrust = 5;

double log_sum(double a, double b) {
  return a == -kInfinity ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The momentum is whitened, so the metric shows only in the leapfrog step.
struct Phase {
  Vector position, momentum, force;
  double log_density = 0;

  double energy() const { return 0.5 * momentum.squaredNorm() - log_density; }
};

/// It stops at each gradient that it needs: `wanted` is the point, and `resume` takes the answer.
class Chain {
 public:
  Chain(const Vector& start, const NutsOptions& options, Index number, Eigen::Ref<RowMatrix> draws)
      : options_(options),
        number_(number),
        size_(start.size()),
        draws_(draws),
        root_(Matrix::Identity(size_, size_)),
        moving_{start, Vector::Zero(size_), Vector::Zero(size_)},
        first_momenta_(size_, kMostDepth),
        sums_before_(size_, kMostDepth) {
    tune_from(1);
  }

  bool is_done() const { return iteration_ == options_.warmup + options_.draws; }
  double progress() const { return double(iteration_) / double(options_.warmup + options_.draws); }
  const Vector& wanted() const { return moving_.position; }

  void resume(double log_density, ConstVectorRef gradient) {
    moving_.log_density = log_density;
    moving_.force = gradient;
    if (!std::exchange(has_begun_, true)) {
      chosen_ = candidate_ = moving_;
      return begin_trajectory();
    }
    kick();
    const double loss = moving_.energy() - energy_;
    ++leapfrogs_;
    has_diverged_ = !(loss < kDivergence);
    if (has_diverged_) return end_trajectory();
    accepted_ += std::exp(-std::max(loss, 0.0));
    branch_weight_ = log_sum(branch_weight_, -loss);
    if (draw() < std::exp(-loss - branch_weight_)) candidate_ = moving_;
    if (branch_turns()) return end_trajectory();
    if (++leaf_ < 1u << depth_) return leap();

    if (draw() < std::exp(branch_weight_ - weight_)) chosen_ = candidate_;
    weight_ = log_sum(weight_, branch_weight_);
    // Each half, with the nearest point of the other, may turn where the whole does not.
    const Vector &far = ends_[!forwards_].momentum, &near = ends_[forwards_].momentum;
    const bool turned = turns(far, moving_.momentum, sum_ + branch_sum_) ||
                        turns(far, branch_first_, sum_ + branch_first_) ||
                        turns(near, moving_.momentum, branch_sum_ + near);
    sum_ += branch_sum_;
    ends_[forwards_] = moving_;
    turned || ++depth_ == kMostDepth ? end_trajectory() : begin_branch();
  }

 private:
  double draw() { return uniform({options_.seed, Purpose::chains}, number_, position_++); }
  double signed_step() const { return forwards_ ? step_ : -step_; }
  void kick() { moving_.momentum += 0.5 * signed_step() * root_.lazyProduct(moving_.force); }
  void leap() {
    kick();
    moving_.position += signed_step() * root_.transpose().lazyProduct(moving_.momentum);
  }
  static bool turns(ConstVectorRef first, ConstVectorRef last, const Vector& sum) {
    return first.dot(sum) <= 0 || last.dot(sum) <= 0;
  }

  void begin_trajectory() {
    for (double& entry : chosen_.momentum) {
      const double radius = std::sqrt(-2 * std::log(draw()));
      entry = radius * std::cos(2 * std::numbers::pi * draw());
    }
    ends_[0] = ends_[1] = chosen_;
    sum_ = chosen_.momentum;
    energy_ = chosen_.energy();
    weight_ = accepted_ = leapfrogs_ = depth_ = 0;
    begin_branch();
  }

  void begin_branch() {
    forwards_ = draw() < 0.5;
    moving_ = ends_[forwards_];
    leaf_ = 0;
    branch_weight_ = -kInfinity;
    branch_sum_.setZero(size_);
    leap();
  }

  /// Checks each balanced subtree that ends at this leaf (Phan, Pradhan and Jankowiak, 2019).
  bool branch_turns() {
    const int place = std::popcount(leaf_ >> 1);
    if (leaf_ == 0) branch_first_ = moving_.momentum;
    if (leaf_ % 2 == 0) {
      first_momenta_.col(place) = moving_.momentum;
      sums_before_.col(place) = branch_sum_;
    }
    branch_sum_ += moving_.momentum;
    for (int k = place; k > place - std::countr_one(leaf_); --k) {
      if (turns(first_momenta_.col(k), moving_.momentum, branch_sum_ - sums_before_.col(k))) return true;
    }
    return false;
  }

  void end_trajectory() {
    if (iteration_ < options_.warmup) {
      adapt();
    } else {
      draws_.row(iteration_ - options_.warmup) << chosen_.position.transpose(), chosen_.log_density, leapfrogs_,
          double(has_diverged_);
    }
    ++iteration_;
    begin_trajectory();
  }

  void tune_from(double step) {
    step_ = step;
    centre_ = std::log(10 * step);
    mean_log_step_ = std::log(step);
    shortfall_ = tuned_ = 0;
  }

  void adapt() {
    ++tuned_;
    shortfall_ += (options_.acceptance - accepted_ / leapfrogs_ - shortfall_) / (tuned_ + kDelay);
    const double log_step = centre_ - std::sqrt(tuned_) / kShrinkage * shortfall_;
    mean_log_step_ += std::pow(tuned_, -kDecay) * (log_step - mean_log_step_);
    step_ = std::exp(iteration_ + 1 == options_.warmup ? mean_log_step_ : log_step);
    window_.push_back(chosen_.position);
    const auto ends_here = [&](double share) { return iteration_ + 1 == Index(share * double(options_.warmup)); };
    if (std::ranges::none_of(kWindowEnds, ends_here)) return;
    if (!ends_here(kWindowEnds[0])) set_metric();
    window_.clear();
  }

  void set_metric() {
    const Index count = std::ssize(window_);
    const double trust = kTrust * std::sqrt(double(size_));
    Vector mean = Vector::Zero(size_);
    for (const Vector& point : window_) mean += point / double(count);
    Triangulariser triangulariser;
    StridedRows stack = triangulariser.stack(count + size_, size_);
    for (Index k = 0; k < count; ++k) stack.row(k) = (window_[k] - mean).transpose();
    stack.bottomRows(size_) = std::sqrt(trust) * root_;
    root_ = triangulariser.reduce() / std::sqrt(double(count) + trust);
    tune_from(std::exp(mean_log_step_));
  }

  const NutsOptions options_;
  const Index number_, size_;
  Eigen::Ref<RowMatrix> draws_;
  std::uint64_t position_ = 0;
  Index iteration_ = 0;
  bool has_begun_ = false, has_diverged_ = false, forwards_ = false;
  /// The covariance is root' root.
  Matrix root_;
  Phase moving_, chosen_, candidate_, ends_[2];
  /// Of the trajectory and of the branch that doubles it: the sums of the momenta, and the logs of those of the
  /// weights.
  Vector sum_, branch_sum_, branch_first_;
  double weight_ = 0, branch_weight_ = 0, energy_ = 0, accepted_ = 0, leapfrogs_ = 0;
  int depth_ = 0;
  unsigned leaf_ = 0;
  Matrix first_momenta_, sums_before_;
  double step_ = 1, centre_ = 0, mean_log_step_ = 0, shortfall_ = 0, tuned_ = 0;
  std::vector<Vector> window_;
};

}  // namespace

RowMatrix run_nuts(const LogDensity& density, const RowMatrix& starts, const NutsOptions& options, Monitor& monitor) {
  const Index size = starts.cols();
  RowMatrix draws(starts.rows() * options.draws, size + 3);
  std::vector<std::unique_ptr<Chain>> chains;
  for (Index k = 0; k < starts.rows(); ++k) {
    chains.push_back(
        std::make_unique<Chain>(starts.row(k), options, k, draws.middleRows(k * options.draws, options.draws)));
  }
  for (double done = 0; !chains.empty(); std::erase_if(chains, [](const auto& chain) { return chain->is_done(); })) {
    RowMatrix points(chains.size(), size);
    for (Index k = 0; k < points.rows(); ++k) points.row(k) = chains[k]->wanted();
    const RowMatrix found = density(points);
    for (Index k = 0; k < points.rows(); ++k) chains[k]->resume(found(k, 0), found.row(k).tail(size).transpose());
    const double share = std::max(chains[0]->progress(), done);
    monitor.poll(share - done);
    done = share;
  }
  return draws;
}

}  // namespace driftwell
