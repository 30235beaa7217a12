#include "core/linalg.hpp"
#include "core/transition.hpp"
#include "filters/coefficients.hpp"
#include "filters/gaussian/predictors.hpp"
#include "filters/roots.hpp"

namespace driftwell {
namespace {

/// A' and G', as column-major matrices.
Exprs matrices(Terms& terms) {
  const Exprs w = terms.graph.variables(terms.noises());
  return join({jacobian(terms.drift(terms.x, terms.t), terms.x), jacobian(terms.noise(terms.x, terms.t, w), w)});
}

class ExactPredictor : public Predictor {
 public:
  explicit ExactPredictor(Terms& terms)
      : size_(terms.system.dim()),
        noises_(terms.noises()),
        matrices_(terms, matrices(terms)),
        offset_(terms, terms.drift(Exprs(size_, terms.graph.zero()), terms.t)),
        has_offset_(!all_zero(terms.drift(Exprs(size_, terms.graph.zero()), terms.t))),
        shift_(Vector::Zero(size_)),
        work_(size_) {}

  std::unique_ptr<Predictor> clone() const override { return std::make_unique<ExactPredictor>(*this); }

  void load(Params params) override {
    matrices_.load(params);
    offset_.load(params);
  }

  void transfer(Archive archive) override {
    archive.optional("drift", drift_, size_, size_);
    archive.optional("diffusion", diffusion_, size_, size_);
    archive.length("steps", steps_, drift_.size() && diffusion_.size() ? kRemembered : 0);
    archive("current", current_);
    archive("replaced", replaced_);
    Archive::require(steps_.empty() || current_ < steps_.size(), "current");
    for (Index k = 0; Step& step : steps_) {
      bool reused = step.reused;
      archive.within("step", k)("interval", step.interval);
      archive.within("step", k++)("reused", reused);
      if (archive.reads()) make(step, step.interval);
      if (reused) reuse(step);
    }
  }

  bool repeat(double from, double to, const double* u, Vector& mean) override {
    if (matrices_.refresh(nullptr, from, u)) load_matrices();
    if (steps_.empty() || !same_interval(to - from, steps_[current_].interval, to)) return false;
    move_mean(u, false, mean);
    return true;
  }

  void advance(double from, double to, const double* u, const Belief& belief, Image& image, Pacer&,
               const Absorb& absorb) override {
    if (matrices_.refresh(nullptr, from, u)) load_matrices();
    const Step& step = step_for(to - from, to);
    move_mean(u, true, image.mean = belief.mean);
    image.slope.resize(size_, size_);
    multiply(belief.root, step.change, image.slope);
    image.slope += belief.root;
    image.rest = step.noise;
    absorb(to);
  }

  Matrix carried(const Matrix& rows) override { return rows + rows.lazyProduct(steps_[current_].change); }

 private:
  static constexpr std::size_t kRemembered = 8;

  /// The matrices are transposed.
  struct Step {
    double interval;
    Matrix change, integral, noise;
    bool reused;
  };

  void load_matrices() {
    const Eigen::Map<const Matrix> root(matrices_.values() + size_ * size_, noises_, size_);
    Matrix drift = matrices_.matrix(size_, size_).transpose(), diffusion(size_, size_);
    multiply_transposed(root, root, diffusion);
    if (!steps_.empty() && drift == drift_ && diffusion == diffusion_) return;
    drift_.swap(drift);
    diffusion_.swap(diffusion);
    steps_.clear();
  }

  void make(Step& step, double interval) {
    transition_.solve(drift_, diffusion_, interval, Transition::with_integral);
    step = {interval, transition_.change.transpose(), transition_.integral.transpose(), pivoted_root(transition_.cov),
            false};
  }

  /// A triangular root is quicker to add to a belief, which pays once it is used again.
  Step& reuse(Step& step) {
    if (std::exchange(step.reused, true) || step.noise.rows() < size_) return step;
    Triangulariser triangulariser;
    triangulariser.stack(size_, size_) = step.noise;
    step.noise = triangulariser.reduce();
    return step;
  }

  const Step& step_for(double interval, double time) {
    for (current_ = 0; current_ < steps_.size(); ++current_) {
      if (same_interval(interval, steps_[current_].interval, time)) return reuse(steps_[current_]);
    }
    if (steps_.size() < kRemembered)
      steps_.emplace_back();
    else
      current_ = ++replaced_ % kRemembered;
    make(steps_[current_], interval);
    return steps_[current_];
  }

  void move_mean(const double* u, bool new_step, Vector& mean) {
    const Step& step = steps_[current_];
    if (has_offset_ && (offset_.refresh(nullptr, 0, u) || new_step)) {
      shift_.setZero();
      add_transposed_product(step.integral, offset_.values(), shift_.data());
    }
    for (Index k = 0; k < size_; ++k) work_[k] = shift_[k];
    add_transposed_product(step.change, mean.data(), work_.data());
    for (Index k = 0; k < size_; ++k) mean[k] += work_[k];
  }

  Index size_, noises_;
  Coefficients matrices_, offset_;
  bool has_offset_;
  Matrix drift_, diffusion_;
  Transition transition_;
  std::vector<Step> steps_;
  std::size_t current_ = 0, replaced_ = 0;
  Vector shift_, work_;
};

}  // namespace

bool has_exact_transition(Terms& terms) {
  return terms.is_additive() && !terms.system.depends_on_time() &&
         dependence(terms.drift(terms.x, terms.t), terms.x) <= Dependence::affine;
}

std::unique_ptr<Predictor> exact_predictor(Terms& terms) { return std::make_unique<ExactPredictor>(terms); }

}  // namespace driftwell
